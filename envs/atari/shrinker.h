// Makes images of bytes smaller, with the results of OpenCV's INTER_AREA.
//
// In the same pass it can take the maximum of two images, and make that grey as OpenCV does. It
// holds for scales above 1 that are not both whole numbers: OpenCV does the others otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace envring::atari {

class Shrinker {
 public:
  struct Shape {
    size_t rows, columns, channels;
    size_t size() const { return rows * columns * channels; }
  };

  // Three channels in and one out makes the image grey. Unless `wide`, it uses no vector
  // instructions beyond the processor's baseline. Throws std::invalid_argument.
  Shrinker(Shape in, Shape out, bool wide = true);

  const Shape& in() const { return in_; }
  const Shape& out() const { return out_; }
  // `second` may be `first`.
  void run(const uint8_t* first, const uint8_t* second, uint8_t* out);

 private:
  struct Tap {
    size_t source;
    float weight;
  };
  static std::vector<std::vector<Tap>> taps_for(size_t in, size_t out);

  template <bool kWide>
  void pass(const uint8_t* first, const uint8_t* second, uint8_t* out);
  void pass_wide(const uint8_t* first, const uint8_t* second, uint8_t* out);
  void across();
  void across_wide();

  Shape in_, out_;
  bool wide_;
  std::vector<std::vector<Tap>> down_;  // for each row of the result
  // The first tap of each element of a row, then the second, and so on. Missing ones weigh zero.
  std::vector<int32_t> sources_;
  std::vector<float> weights_;
  size_t padded_;  // the elements of a row of the result, up to a whole vector
  std::vector<uint8_t> brightest_, line_;
  std::vector<float> narrow_, sum_;
};

}  // namespace envring::atari
