#include "envs/wrappers/moments.h"

namespace envring::stack {
namespace {

const Name kMean("mean"), kVariance("var"), kCount("count");

}  // namespace

std::optional<Moments> Moments::of(nb::handle object, nb::handle cls) {
  if (!object.type().is(cls)) return std::nullopt;
  Moments moments;
  moments.dict_ = checked(PyObject_GenericGetDict(object.ptr(), nullptr));
  const Attributes attributes(moments.dict_);
  moments.mean_object_ = attributes.get(kMean);
  moments.variance_object_ = attributes.get(kVariance);
  const std::optional<Numbers> mean = Numbers::of(moments.mean_object_);
  const std::optional<Numbers> variance = Numbers::of(moments.variance_object_);
  const nb::object count = attributes.get(kCount);
  if (PyDict_GET_SIZE(moments.dict_.ptr()) != 3 || !PyFloat_CheckExact(count.ptr()) || !mean ||
      !variance || mean->type == Scalar::Type::kPython || mean->type != variance->type ||
      !mean->has_shape_of(*variance)) {
    return std::nullopt;
  }
  moments.mean_ = *mean;
  moments.variance_ = *variance;
  moments.count_ = PyFloat_AS_DOUBLE(count.ptr());
  return moments;
}

bool Moments::add(const Numbers& sample) {
  if (!mean_.is_float32()) return add_as<double, double>(sample);
  return sample.is_float32() ? add_as<float, float>(sample) : add_as<float, double>(sample);
}

// The moments have been of type Own, and the sample promotes them to Result.
template <class Own, class Result>
bool Moments::add_as(const Numbers& sample) {
  const auto type = std::is_same_v<Result, float> ? Scalar::Type::kFloat32 : Scalar::Type::kFloat64;
  const auto total = static_cast<Result>(count_ + 1);
  const auto shift = [&](size_t i) {
    return static_cast<Result>(sample[i]) - static_cast<Result>(mean_[i]);
  };
  bool finite = true;
  const auto noted = [&](Result value) {
    finite &= std::isfinite(value);
    return value;
  };
  nb::object mean = Numbers::make(type, mean_.shape, [&](size_t i) {
    return noted(static_cast<Result>(mean_[i]) + (shift(i) / total));
  });
  nb::object variance = Numbers::make(type, mean_.shape, [&](size_t i) {
    const Result squares = static_cast<Own>(variance_[i]) * static_cast<Own>(count_);
    return noted((squares + (shift(i) * shift(i) * static_cast<Result>(count_) / total)) / total);
  });
  if (!finite) return false;

  mean_object_ = std::move(mean);
  variance_object_ = std::move(variance);
  mean_ = Numbers::of(mean_object_).value_or(Numbers());
  variance_ = Numbers::of(variance_object_).value_or(Numbers());
  const Attributes attributes(dict_);
  attributes.set(kMean, mean_object_);
  attributes.set(kVariance, variance_object_);
  attributes.set(kCount, nb::float_(++count_));
  return true;
}

}  // namespace envring::stack
