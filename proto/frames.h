// The ring through which frames reach a recorder.
//
// It is a region of a pool's spill file, which its workers have already, or of a memfd of the
// trainer's own. A slot holds one frame: a tile of packed RGB for each env, with no gaps. The
// trainer has the tiles written, sends a Frame message, and does not use the slot again before its
// answer.
#pragma once

#include <cstdint>

namespace envring {

// A ring has fewer slots if `ulimit -f` leaves no room for these.
inline constexpr uint64_t kFrameSlots = 6;
inline constexpr uint64_t kMaxTiles = 4096;

}  // namespace envring
