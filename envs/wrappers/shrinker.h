// Makes images of bytes smaller, with the results of OpenCV's INTER_AREA.
//
// It reads each row once, and can make it grey on the way as OpenCV does. It
// holds for scales above 1 that are not both whole numbers: OpenCV does the others otherwise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace envring::stack {

class Shrinker {
 public:
  struct Shape {
    size_t rows, columns, channels;
    size_t size() const { return rows * columns * channels; }
  };

  // The image, which need never be whole in memory.
  class Rows {
   public:
    virtual bool repeats(size_t row, size_t other) const = 0;
    virtual void read(size_t row, uint8_t* out) = 0;

   protected:
    ~Rows() = default;
  };

  // Three channels in and one out makes the image grey. Unless `wide`, it uses no vector
  // instructions beyond the processor's baseline. Throws std::invalid_argument.
  Shrinker(Shape in, Shape out, bool wide = true);

  const Shape& in() const { return in_; }
  void run(Rows& rows, uint8_t* out);

 private:
  struct Tap {
    size_t source;
    float weight;
  };
  static std::vector<std::vector<Tap>> taps_for(size_t in, size_t out);

  template <bool kWide>
  void pass(Rows& rows, uint8_t* out);
  void pass_wide(Rows& rows, uint8_t* out);
  void across();
  void across_wide();

  Shape in_, out_;
  bool wide_;
  std::vector<std::vector<Tap>> down_;  // for each row of the result
  // The first tap of each element of a row, then the second, and so on. Missing ones weigh zero.
  std::vector<int32_t> sources_;
  std::vector<float> weights_;
  size_t padded_;  // the elements of a row of the result, up to a whole vector
  std::vector<uint8_t> colours_, line_, rounded_;
  std::vector<float> narrow_, sum_;
};

}  // namespace envring::stack
