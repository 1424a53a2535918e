// The format of a snapshot. Users store these, so version 1 must stay readable, and with it the
// values of record.h. tests/fixtures/ has examples.
//
// A SnapshotHeader is followed by one value, a dict:
//   id    text: the env's id, or a plug-in's file name with any ":name". With `wrappers`, " under "
//         and their names follow.
//   envs  a list with a dict for each env:
//     state        a dict of the fields that the plug-in's save() gave
//     parameters   a dict of the values that its parameters() listed, all float64
//     pending      the same for those that take effect at its next reset
//     kwargs       a dict of the plain kwargs that it read, only to tell another env by. With
//                  "envring.complete", they include the defaults.
//     stream       uint64[4]: the high and low halves of PCG64's state, then of its increment
//     steps        uint32[2]: the episode's length so far, and its time limit or zero
//     return       float64[3]: the episode's sum, what rounding lost from it, and the last reward
//     flags        uint8[3]: the last terminated and truncated, and whether a reset is due
//     observation  bytes: its row of each leaf
//     rewards      float64, optional: the first rewards of the episode, which a Monitor keeps
//     wrappers     only if the env is under others than a time limit and an outermost Monitor: a
//     list
//                  with a dict for each, from the outermost. It has the class's "name", and the
//                  attributes that envring._envs.wrappers lists as its state.
//     lost         only if the env's worker was replaced, and no step has told the trainer yet. The
//                  keys above are then of the next episode's start, and this is a dict:
//       reason       text
//       observation  bytes: the row with which the lost episode ends
//       info         a dict of the items that the next episode's reset gave
#pragma once

#include <array>
#include <cstdint>

namespace envring {

inline constexpr std::array<char, 8> kSnapshotMagic = {'E', 'N', 'V', 'R', 'S', 'N', 'A', 'P'};
inline constexpr uint32_t kSnapshotVersion = 1;

// Little-endian, and the same in every version.
struct SnapshotHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t checksum;  // CRC-32, as zlib's, of all that follows the header
  uint64_t size;      // of all that follows
};

static_assert(sizeof(SnapshotHeader) == 24);

}  // namespace envring
