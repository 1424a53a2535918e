// Python's and NumPy's floating-point values, as wrappers compute with them.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "envs/numpy_scalar.h"
#include "envs/stack/layer.h"

// After numpy_api.h, which sets NumPy's headers up.
#include <numpy/arrayscalars.h>

namespace envring::stack {

using envs::Scalar;

// Null unless the object is exactly an ndarray with dimensions and elements, in C's order, and of
// one of the types of envring/env.h.
inline PyArrayObject* plain_array(nb::handle object) {
  PyArrayObject* array = python::as_array(object.ptr());
  const bool plain = array != nullptr && PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array) > 0 &&
                     python::type_of(PyArray_DESCR(array)) != ENVRING_NO_TYPE &&
                     PyArray_SIZE(array) > 0;
  return plain ? array : nullptr;
}

inline std::span<const uint64_t> shape_of(PyArrayObject* array) {
  return {reinterpret_cast<const uint64_t*>(PyArray_DIMS(array)),
          static_cast<size_t>(PyArray_NDIM(array))};
}

// An int that a double holds exactly.
inline std::optional<int64_t> integer_in(nb::handle object) {
  int64_t value = 0;
  const bool fits = python::read_scalar(object.ptr(), &value) == (ENVRING_INT64 | ENVRING_PLAIN) &&
                    -(1LL << 53) < value && value < (1LL << 53);
  return fits ? std::optional(value) : std::nullopt;
}

// An int, or NumPy's int64.
inline std::optional<int64_t> int64_in(nb::handle object) {
  int64_t value = 0;
  const bool fits = (python::read_scalar(object.ptr(), &value) & ~ENVRING_PLAIN) == ENVRING_INT64;
  return fits ? std::optional(value) : std::nullopt;
}

// As int64_in(), if the value is in Discrete(count).
inline std::optional<size_t> choice_in(nb::handle object, size_t count) {
  const auto choice = static_cast<size_t>(int64_in(object).value_or(-1));
  return choice < count ? std::optional(choice) : std::nullopt;
}

// A Python number, or NumPy's float64.
inline std::optional<double> double_in(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr()) || Py_TYPE(object.ptr()) == &PyDoubleArrType_Type) {
    return PyFloat_AS_DOUBLE(object.ptr());
  }
  const std::optional<int64_t> integer = integer_in(object);
  return integer ? std::optional(static_cast<double>(*integer)) : std::nullopt;
}

// float(object)
inline double float_of(nb::handle object) {
  return PyFloat_AS_DOUBLE(checked(PyNumber_Float(object.ptr())).ptr());
}

inline nb::object numpy_float(double value) { return python::make_scalar(ENVRING_FLOAT64, &value); }

inline double sign_of(double value) { return int{value > 0} - int{value < 0}; }

// A Python number, or a scalar or an array of float32 or float64. It borrows an array.
class Numbers {
 public:
  static std::optional<Numbers> of(nb::handle object) {
    if (PyFloat_CheckExact(object.ptr()))
      return Numbers(PyFloat_AS_DOUBLE(object.ptr()), Scalar::Type::kPython);
    PyArrayObject* array = python::as_array(object.ptr());
    if (array == nullptr) return of_scalar(object);
    const int code = PyArray_TYPE(array);
    if ((code != NPY_FLOAT && code != NPY_DOUBLE) || !PyArray_ISCARRAY_RO(array))
      return std::nullopt;
    Numbers numbers(0, code == NPY_FLOAT ? Scalar::Type::kFloat32 : Scalar::Type::kFloat64);
    numbers.shape = shape_of(array);
    for (const uint64_t length : numbers.shape) numbers.size *= length;
    numbers.data_ = PyArray_DATA(array);
    return numbers.shape.empty() || numbers.size == 0 ? std::nullopt : std::optional(numbers);
  }

  // A Python number, which leaves an array's type as it is.
  static std::optional<double> weak(nb::handle object) {
    if (PyFloat_CheckExact(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
    const std::optional<int64_t> integer = integer_in(object);
    return integer ? std::optional(static_cast<double>(*integer)) : std::nullopt;
  }

  Numbers() = default;
  Numbers(double value, Scalar::Type value_type) : type(value_type), value_(value) {}

  // A scalar has the same value at every index.
  double operator[](size_t i) const {
    if (data_ == nullptr) return value_;
    return is_float32() ? static_cast<const float*>(data_)[i]
                        : static_cast<const double*>(data_)[i];
  }
  bool is_array() const { return data_ != nullptr; }
  bool is_float32() const { return type == Scalar::Type::kFloat32; }
  bool has_shape_of(const Numbers& other) const { return std::ranges::equal(shape, other.shape); }

  // Calls use(element), where element(i) is (*this)[i] with no test of the type.
  template <class Use>
  void with_elements(const Use& use) const {
    if (data_ == nullptr) return use([value = value_](size_t) { return value; });
    if (is_float32())
      return use([data = static_cast<const float*>(data_)](size_t i) { return data[i]; });
    use([data = static_cast<const double*>(data_)](size_t i) { return data[i]; });
  }

  // A scalar if `shape` is empty, and else an array, with value(i) as its elements.
  template <class Value>
  static nb::object make(Scalar::Type type, std::span<const uint64_t> shape, const Value& value) {
    const auto fill = [&]<class T>(uint8_t code, T first) {
      if (shape.empty()) return python::make_scalar(code, &(first = static_cast<T>(value(0))));
      nb::object array = python::new_array(code, python::kNoRows, shape);
      T* const out = python::data_of<T>(array);
      size_t size = 1;
      for (const uint64_t length : shape) size *= length;
      for (size_t i = 0; i < size; ++i) out[i] = static_cast<T>(value(i));
      return array;
    };
    if (type == Scalar::Type::kFloat32) return fill(ENVRING_FLOAT32, 0.0F);
    return fill(ENVRING_FLOAT64 | (type == Scalar::Type::kPython ? ENVRING_PLAIN : 0), 0.0);
  }

  Scalar::Type type = Scalar::Type::kPython;
  std::span<const uint64_t> shape;
  size_t size = 1;
  bool is_integer = false;

 private:
  static std::optional<Numbers> of_scalar(nb::handle object) {
    if (Py_TYPE(object.ptr()) == &PyDoubleArrType_Type) {
      return Numbers(PyArrayScalar_VAL(object.ptr(), Double), Scalar::Type::kFloat64);
    }
    if (Py_TYPE(object.ptr()) == &PyFloatArrType_Type) {
      return Numbers(PyArrayScalar_VAL(object.ptr(), Float), Scalar::Type::kFloat32);
    }
    const std::optional<double> integer = weak(object);
    if (!integer) return std::nullopt;
    Numbers numbers(*integer, Scalar::Type::kPython);
    numbers.is_integer = true;
    return numbers;
  }

  const void* data_ = nullptr;
  double value_ = 0;
};

// Whether nothing but the caller's reference leads to the array's memory, so it may be written
// over.
inline bool is_unshared(nb::handle object) {
  PyArrayObject* array = python::as_array(object.ptr());
  return array != nullptr && Py_REFCNT(array) == 1 &&
         PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA | NPY_ARRAY_WRITEABLE);
}

// The type of a dtype that is float32 or float64.
inline std::optional<Scalar::Type> float_type(nb::handle dtype) {
  if (dtype.ptr() == reinterpret_cast<PyObject*>(python::dtype_of(ENVRING_FLOAT32)))
    return Scalar::Type::kFloat32;
  if (dtype.ptr() == reinterpret_cast<PyObject*>(python::dtype_of(ENVRING_FLOAT64)))
    return Scalar::Type::kFloat64;
  return std::nullopt;
}

// The values as a flat array of that type, with one more at its end.
inline nb::object append(const Numbers& values, double last, Scalar::Type type) {
  const uint64_t size = values.size + 1;
  return Numbers::make(type, {&size, 1},
                       [&](size_t i) { return i < values.size ? values[i] : last; });
}

}  // namespace envring::stack
