// Gymnasium's GrayscaleObservation.
#include "envs/wrappers/images.h"

namespace envring::stack {
namespace {

// Its setting `keep_dim` keeps an axis for the one channel.
class GrayscaleObservation final : public ObservationLayer {
 public:
  explicit GrayscaleObservation(const Subject& subject)
      : ObservationLayer(subject), dimensions_(flag("keep_dim") ? 3 : 2) {}

 private:
  nb::object observe(nb::handle observation) override {
    PyArrayObject* array = plain_array(observation);
    if (array == nullptr || PyArray_NDIM(array) != 3) return {};
    std::array<uint64_t, 3> shape = {shape_of(array)[0], shape_of(array)[1], 3};
    const uint8_t* const rgb = bytes_of(observation, shape);
    if (rgb == nullptr) return {};
    shape[2] = 1;
    nb::object image = new_image(Extent(shape).first(dimensions_));
    auto* const grey = python::data_of<uint8_t>(image);
    const size_t pixels = shape[0] * shape[1];
    for (size_t i = 0; i < pixels; ++i) {
      const uint8_t* pixel = rgb + (3 * i);
      grey[i] =
          static_cast<uint8_t>((pixel[0] * 0.2125) + (pixel[1] * 0.7154) + (pixel[2] * 0.0721));
    }
    return image;
  }

  size_t dimensions_;
};

ENVRING_LAYER(GrayscaleObservation);

}  // namespace
}  // namespace envring::stack
