// The format of a snapshot. Users store these, so every version must stay readable, and with it
// the values of record.h. tests/fixtures/ has examples. Version 1 lacks the keys marked (2).
// Version 3 adds only to "pickle": roots whose labels begin with "late", anchors with no path, and
// a simulator's model "as made".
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
//     wrappers     only if the env is under others than a time limit and an outermost Monitor:
//                  a list with a dict for each, from the outermost. It has the class's "name", and
//                  the attributes that envring._envs.wrappers.known lists as its state.
//     leaves       (2) optional: a list of (index, value), for leaves that did not fit their rows
//     spare        (2) optional: the 32 bits that the stream has drawn and not yet given out
//     edits        (2) the attributes that were changed since the env was made: None, or a dict by
//                  (the layer's height above the env, name), as envring._envs.saving.plain has it
//     next_reset   (2) optional: the seed and the options that SB3's class holds for that reset
//     physics      (2) optional: the fields of MuJoCo's "model" and "data" that were written to
//     pickle       (2) only for a stack with the user's objects, and in place of "stream", "spare",
//                  "rewards", "wrappers", "edits" and "physics": envring._envs.saving.graphs
//     lost         only if the env's worker was replaced, and no step has told the trainer yet. The
//                  keys above are then of the next episode's start, and this is a dict:
//       reason       text
//       observation  bytes: the row with which the lost episode ends
//       info         a dict of the items that the next episode's reset gave
//
// The "state" of a MuJoCo env has (2) "model of MuJoCo VERSION": the CRC-32 of the compiled model
// as it was made, with the size of its offscreen buffer set to zero.
#pragma once

#include <array>
#include <cstdint>

namespace envring {

inline constexpr std::array<char, 8> kSnapshotMagic = {'E', 'N', 'V', 'R', 'S', 'N', 'A', 'P'};
inline constexpr uint32_t kSnapshotVersion = 3;

// Little-endian, and the same in every version.
struct SnapshotHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t checksum;  // CRC-32, as zlib's, of all that follows the header
  uint64_t size;      // of all that follows
};

static_assert(sizeof(SnapshotHeader) == 24);

}  // namespace envring
