#include "client/bindings/info_columns.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace envring::python {
namespace {

bool same_layout(const Item& a, const Item& b) {
  return without_plain(a.type) == without_plain(b.type) && std::ranges::equal(a.shape(), b.shape());
}

// A column has the type of its first value. NumPy then casts between int64 and float64 as C does.
bool store_cast(const Item& value, uint8_t type, char* out) {
  const uint8_t given = without_plain(value.type);
  if (value.kind != Kind::kScalar || (given != ENVRING_INT64 && given != ENVRING_FLOAT64))
    return false;
  const double real = value.number();
  if (!(std::abs(real) < 0x1p53)) return false;
  const auto whole = static_cast<int64_t>(real);
  if (type == ENVRING_INT64) std::memcpy(out, &whole, sizeof whole);
  if (type == ENVRING_FLOAT64) std::memcpy(out, &real, sizeof real);
  return type == ENVRING_INT64 || type == ENVRING_FLOAT64;
}

// The memory of an array that can take these rows, or null.
char* memory_of(PyObject* object, uint8_t type, size_t rows, std::span<const uint64_t> shape) {
  PyArrayObject* array = object != nullptr ? as_array(object) : nullptr;
  const bool fits = array != nullptr && type_of(PyArray_DESCR(array)) == without_plain(type) &&
                    has_shape(array, shape, 1) &&
                    static_cast<size_t>(PyArray_DIM(array, 0)) == rows && PyArray_ISCARRAY(array);
  return fits ? PyArray_BYTES(array) : nullptr;
}

const std::array<nb::handle, 4>& ending_keys() {
  static const std::array keys = {nb::str("final_obs").release(), nb::str("_final_obs").release(),
                                  nb::str("final_info").release(),
                                  nb::str("_final_info").release()};
  return keys;
}

}  // namespace

nb::object InfoColumns::zeros(uint8_t type, std::span<const uint64_t> shape,
                              size_t row_bytes) const {
  nb::object array = new_array(type, static_cast<int64_t>(rows_), shape);
  std::memset(data_of(array), 0, rows_ * row_bytes);
  return array;
}

// Points `column` at that key's arrays, and says whether they can take the value.
bool InfoColumns::find_column(Column& column, const Item& head, const Item& value) {
  if (column.data != nullptr && column.key == head.data) return same_layout(column.like, value);
  Reader none({});
  const nb::object key = codec_.read_key(head, none);
  const nb::object mask_key = checked(PyUnicode_Concat(nb::str("_").ptr(), key.ptr()));
  if (!infos.contains(key)) {
    if (infos.contains(mask_key)) return false;
    infos[key] = zeros(value.type, value.shape(), value.data.size());
    infos[mask_key] = zeros(ENVRING_BOOL, {}, 1);
  }
  char* data = memory_of(PyDict_GetItem(infos.ptr(), key.ptr()), value.type, rows_, value.shape());
  char* mask = memory_of(PyDict_GetItem(infos.ptr(), mask_key.ptr()), ENVRING_BOOL, rows_, {});
  if (data == nullptr || mask == nullptr) return false;
  column = {head.data, value, data, reinterpret_cast<uint8_t*>(mask)};
  return true;
}

bool InfoColumns::add_number(size_t row, size_t place, const Item& key, const Item& value) {
  // Gymnasium treats "final_obs" apart, and its versions differ on NumPy's bools.
  const bool numeric =
      value.kind == Kind::kArray || (value.kind == Kind::kScalar && value.type != ENVRING_BOOL);
  if (!numeric || key.data == "final_obs" || key.data.starts_with('_')) return false;
  if (place >= columns_.size()) columns_.resize(place + 1);
  Column& column = columns_[place];
  if (find_column(column, key, value)) {
    std::memcpy(column.data + (row * value.data.size()), value.data.data(), value.data.size());
  } else if (column.data == nullptr || column.key != key.data ||
             column.like.kind != Kind::kScalar ||
             !store_cast(value, without_plain(column.like.type),
                         column.data + (row * column.like.data.size()))) {
    return false;
  }
  column.mask[row] = 1;
  return true;
}

void InfoColumns::add_items(size_t row, std::string_view items) {
  size_t place = 0;
  for (Reader reader(items); !reader.done();) {
    const std::string_view rest = reader.rest();
    const Item key = reader.next();
    if (key.kind == Kind::kText && add_number(row, place++, key, reader.next())) continue;
    reader = Reader(rest);
    const nb::dict single;
    codec_.read_items(reader.skip(2), single);
    add_info(row, single);
    place = 0;
  }
}

void InfoColumns::add_info(size_t row, nb::handle info) {
  columns_.clear();  // Python may replace the arrays that the columns point to
  add_info_(infos, info, row, rows_);
}

// Makes the "final_obs" and "final_info" entries at the first ending. Returns false if an env's
// info uses those keys itself, which is left to Python.
bool InfoColumns::owns_endings() {
  if (!endings_) {
    if (std::ranges::any_of(ending_keys(), [&](nb::handle key) { return infos.contains(key); })) {
      return false;
    }
    auto length = static_cast<npy_intp>(rows_);
    endings_ = {checked(PyArray_Empty(1, &length, PyArray_DescrFromType(NPY_OBJECT), 0)),
                zeros(ENVRING_BOOL, {}, 1), nb::dict(), zeros(ENVRING_BOOL, {}, 1)};
    for (size_t i = 0; i < endings_->size(); ++i) infos[ending_keys()[i]] = (*endings_)[i];
  }
  return std::ranges::equal(ending_keys(), *endings_, [&](nb::handle key, nb::handle ours) {
    return PyDict_GetItem(infos.ptr(), key.ptr()) == ours.ptr();
  });
}

void InfoColumns::add_ending(size_t row, nb::handle observation, nb::handle info) {
  if (!PyDict_CheckExact(info.ptr()) || !owns_endings()) {
    const nb::dict ending;
    ending["final_obs"] = observation;
    ending["final_info"] = info;
    return add_info(row, ending);
  }
  const auto& [observations, has_observation, final_infos, has_info] = *endings_;
  Py_SETREF(data_of<PyObject*>(observations)[row], observation.inc_ref().ptr());
  data_of<bool>(has_observation)[row] = data_of<bool>(has_info)[row] = true;
  if (PyDict_GET_SIZE(info.ptr()) > 0) add_info_(final_infos, info, row, rows_);
}

}  // namespace envring::python
