#include <algorithm>
#include <cfenv>
#include <cmath>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "client/bindings/vec_wrappers.h"
#include "envs/numpy_math.h"

namespace envring::python {
namespace {

// NumPy may sum a longer column in pieces, whose size differs between its versions.
constexpr size_t kLongestColumn = 8192;

// Notices the events for which NumPy warns or raises, as np.seterr() says.
class FloatEvents {
 public:
  FloatEvents() {
    if (any()) std::feclearexcept(kEvents);
  }
  static bool any() { return std::fetestexcept(kEvents) != 0; }

 private:
  static constexpr int kEvents = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW;
};

// A Python number or a float64.
std::optional<double> number_in(nb::handle object) {
  double number = 0;
  const bool plain = PyFloat_Check(object.ptr()) || PyLong_CheckExact(object.ptr());
  return plain && nb::try_cast(object, number) ? std::optional(number) : std::nullopt;
}

// A mean or a variance. NumPy makes one of no dimensions a scalar.
class Moment {
 public:
  explicit Moment(nb::object object) : object_(std::move(object)) {
    if (PyFloat_Check(object_.ptr()) && !PyFloat_CheckExact(object_.ptr())) {
      values = &reinterpret_cast<PyFloatObject*>(object_.ptr())->ob_fval;
    } else if (PyArrayObject* array = as_plain_array(object_);
               array != nullptr && PyArray_TYPE(array) == NPY_DOUBLE) {
      values = static_cast<const double*>(PyArray_DATA(array));
      size = PyArray_SIZE(array);
      shape = {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
    }
  }

  // Whether the array's last dimensions are this moment's.
  bool fits(PyArrayObject* array) const {
    const std::span<const npy_intp> own(PyArray_DIMS(array), PyArray_NDIM(array));
    return values != nullptr && own.size() >= shape.size() &&
           std::ranges::equal(own.last(shape.size()), shape);
  }
  bool is_like(const Moment& other) const {
    return values != nullptr && std::ranges::equal(shape, other.shape);
  }
  nb::object with_values(const std::vector<double>& numbers) const {
    if (shape.empty()) return make_scalar(ENVRING_FLOAT64, numbers.data());
    nb::object array = new_array_like(as_array(object_.ptr()), NPY_DOUBLE);
    std::ranges::copy(numbers, data_of<double>(array));
    return array;
  }

  const double* values = nullptr;  // null unless the moment is float64
  size_t size = 1;
  std::span<const npy_intp> shape;

 private:
  nb::object object_;
};

// Calls `use` with the array's elements. Returns false if their type is not supported.
template <class Use>
bool with_elements(PyArrayObject* array, const Use& use) {
  const void* data = PyArray_DATA(array);
  switch (PyArray_TYPE(array)) {
    case NPY_FLOAT:
      use(static_cast<const float*>(data));
      return true;
    case NPY_DOUBLE:
      use(static_cast<const double*>(data));
      return true;
    case NPY_UINT8:
      use(static_cast<const uint8_t*>(data));
      return true;
    default:
      return false;
  }
}

// np.mean(axis=0) of term(row, column). NumPy adds row by row, but pairwise within a lone column.
template <class T, class Term>
std::vector<T> column_means(size_t rows, size_t columns, const Term& term) {
  std::vector<T> means(columns);
  if (columns == 1) means[0] = envs::sum<T>(0, rows, [&](size_t row) { return term(row, 0); });
  for (size_t row = 0; columns > 1 && row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) means[column] += term(row, column);
  }
  for (T& mean : means) mean = static_cast<T>(mean / static_cast<double>(rows));
  return means;
}

// Merges a batch into the running `means` and `variances` of `count` earlier rows.
template <class Element>
void add_batch(const Element* batch, size_t rows, double count, std::vector<double>& means,
               std::vector<double>& variances) {
  // The batch's mean and variance are computed in the batch's own precision.
  using T = std::conditional_t<std::is_same_v<Element, float>, float, double>;
  const size_t columns = means.size();
  const auto at = [&](size_t row, size_t column) -> T { return batch[(row * columns) + column]; };
  const std::vector<T> batch_means = column_means<T>(rows, columns, at);
  const std::vector<T> batch_variances =
      column_means<T>(rows, columns, [&](size_t row, size_t column) {
        const T deviation = at(row, column) - batch_means[column];
        return deviation * deviation;
      });

  const auto added = static_cast<double>(rows);
  const double total = count + added;
  for (size_t i = 0; i < columns; ++i) {
    const double shift = batch_means[i] - means[i];
    const T batch_squares = batch_variances[i] * static_cast<T>(rows);
    means[i] += shift * added / total;
    variances[i] =
        ((variances[i] * count) + batch_squares + (shift * shift * count * added / total)) / total;
  }
}

// Made once and never freed, since a name that is looked up as text is hashed each time.
struct Names {
  nb::handle mean = PyUnicode_InternFromString("mean");
  nb::handle var = PyUnicode_InternFromString("var");
  nb::handle count = PyUnicode_InternFromString("count");
};

const Names& names() {
  static const Names made;
  return made;
}

// RunningMeanStd.update(). Returns false, with nothing changed, to leave the update to Python.
bool update_moments(nb::handle moments, nb::handle batch) {
  const Moment mean(moments.attr(names().mean));
  const Moment variance(moments.attr(names().var));
  const nb::object count = moments.attr(names().count);
  const std::optional<double> earlier = number_in(count);
  PyArrayObject* array = as_plain_array(batch);
  if (array == nullptr || !earlier || !mean.fits(array) || !variance.is_like(mean) ||
      PyArray_NDIM(array) != std::ssize(mean.shape) + 1) {
    return false;
  }
  const size_t rows = PyArray_DIM(array, 0);
  if (mean.size == 1 && rows > kLongestColumn) return false;

  std::vector<double> means(mean.values, mean.values + mean.size);
  std::vector<double> variances(variance.values, variance.values + mean.size);
  const FloatEvents events;
  const auto add = [&](const auto* values) { add_batch(values, rows, *earlier, means, variances); };
  if (!with_elements(array, add) || FloatEvents::any()) return false;
  moments.attr(names().mean) = mean.with_values(means);
  moments.attr(names().var) = variance.with_values(variances);
  moments.attr(names().count) = nb::int_(rows) + count;
  return true;
}

// The values in standard deviations, from the mean if `centre` and else from zero, clipped, as
// float32. Returns None to leave the work to Python.
nb::object normalize(nb::handle values, nb::handle moments, bool centre, nb::handle epsilon,
                     nb::handle clip) {
  const Moment mean(moments.attr(names().mean));
  const Moment variance(moments.attr(names().var));
  const std::optional<double> floor = number_in(epsilon);
  const double limit = number_in(clip).value_or(0);
  PyArrayObject* array = as_plain_array(values);
  if (array == nullptr || PyArray_NDIM(array) == 0 || !floor || !std::isgreater(limit, 0) ||
      !mean.fits(array) || !variance.is_like(mean)) {
    return nb::none();
  }

  nb::object result = new_array_like(array, NPY_FLOAT);
  const FloatEvents events;
  const size_t size = mean.size;
  std::vector<double> deviations(size);
  for (size_t i = 0; i < size; ++i) deviations[i] = std::sqrt(variance.values[i] + *floor);
  const std::vector<double> zeros(centre ? 0 : size);
  const double* origin = centre ? mean.values : zeros.data();
  const auto scale = [&](const auto* in) {
    auto* out = data_of<float>(result);
    for (const auto* end = in + PyArray_SIZE(array); in < end; in += size, out += size) {
      for (size_t i = 0; i < size; ++i)
        out[i] = static_cast<float>(envs::clip((in[i] - origin[i]) / deviations[i], -limit, limit));
    }
  };
  return with_elements(array, scale) && !FloatEvents::any() ? result : nb::none();
}

}  // namespace

void bind_normalizing(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("update_moments", &update_moments, nb::arg(), any);
  module.def("normalize", &normalize, any, nb::arg(), nb::arg(), any, any);
}

}  // namespace envring::python
