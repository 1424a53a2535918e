#include "server/recorder/clip.h"

#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "shared/system/fd.h"

namespace envring::recorder {
namespace {

constexpr uint64_t kMaxSide = 16384;

// yuv420p needs an even width and height.
size_t even_side(uint64_t tile, uint64_t count) {
  const uint64_t side = tile * count;
  if (side == 0 || side > kMaxSide) {
    throw std::runtime_error(
        "a side of the video would have " + std::to_string(side) +
        " pixels, and encoders take 1 to 16,384. Record fewer envs, or smaller frames");
  }
  return side + (side % 2);
}

}  // namespace

Clip::Clip(const control::OpenClipT& layout, Fd file)
    : layout_(layout),
      width_(even_side(layout.tile_width, layout.columns)),
      height_(even_side(layout.tile_height, layout.rows)),
      encoder_(layout, std::move(file), static_cast<uint16_t>(width_),
               static_cast<uint16_t>(height_)),
      canvas_(3 * width_ * height_),
      tile_(size_t{3} * layout.tile_width * layout.tile_height) {
  if (layout.tiles > layout.rows * layout.columns)
    throw std::runtime_error("the tiles do not fit their grid");
}

void Clip::add(int frames, const control::FrameT& frame) {
  const size_t stride = 3 * width_;
  const size_t tile_stride = size_t{3} * layout_.tile_width;
  for (size_t tile = 0; tile < layout_.tiles; ++tile) {
    char* corner = &canvas_[(tile / layout_.columns * layout_.tile_height * stride) +
                            (tile % layout_.columns * tile_stride)];
    const bool contiguous = tile_stride == stride;
    const std::span<char> target(contiguous ? corner : tile_.data(), tile_.size());
    if (read_at(frames, frame.offset + (tile * tile_.size()), target) != target.size()) {
      throw std::runtime_error("a frame was not written whole");
    }
    for (size_t row = 0; !contiguous && row < layout_.tile_height; ++row) {
      std::memcpy(corner + (row * stride), &tile_[row * tile_stride], tile_stride);
    }
  }

  // An odd side repeats its last pixels, so that they keep their colour.
  for (size_t row = 0; tile_stride * layout_.columns < stride && row < height_; ++row) {
    std::memcpy(&canvas_[((row + 1) * stride) - 3], &canvas_[((row + 1) * stride) - 6], 3);
  }
  if (size_t{layout_.tile_height} * layout_.rows < height_) {
    std::memcpy(&canvas_[(height_ - 1) * stride], &canvas_[(height_ - 2) * stride], stride);
  }
  encoder_.add({canvas_.data(), canvas_.size()}, frame.index);
}

}  // namespace envring::recorder
