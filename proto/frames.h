// The ring through which frames reach a recorder.
//
// It is a region of a sparse memfd: a pool's spill file, which its workers have already, or one of
// the trainer's own. A slot holds one frame, as a tile of packed RGB for each env. The trainer has
// the tiles written, sends a Frame message, and does not use the slot again before its answer.
// Only the pages that frames touch exist, so the strides cost nothing.
#pragma once

#include <cstdint>

#include "proto/layout.h"

namespace envring {

inline constexpr uint64_t kFrameSlots = 6;
inline constexpr uint64_t kTileStride = uint64_t{1} << 27;
inline constexpr uint64_t kMaxTiles = 4096;
inline constexpr uint64_t kFrameStride = kTileStride * kMaxTiles;

// Ring r starts at kFirstFrameRing + r * kFrameRingBytes.
inline constexpr uint64_t kFrameRingBytes = kFrameSlots * kFrameStride;
inline constexpr uint64_t kFirstFrameRing = uint64_t{1} << 62;
inline constexpr uint64_t kFrameRings = uint64_t{1} << 20;

static_assert(2 * (uint64_t{kMaxEnvs} + 1) * kSpillStride <= kFirstFrameRing, "records come first");
static_assert(kFirstFrameRing + (kFrameRings * kFrameRingBytes) < uint64_t{1} << 63);

}  // namespace envring
