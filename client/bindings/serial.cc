#include "client/bindings/serial.h"

#include <cstring>
#include <utility>

#include "client/bindings/vec_wrappers.h"
#include "proto/record.h"

namespace envring::python {
namespace {

nb::object zeros(uint8_t type, int64_t rows) {
  nb::object array = new_array(type, rows);
  std::memset(data_of(array), 0, rows * size_of_type(type));
  return array;
}

// The address of `row`'s element in `column`, or null unless that is a flat array of `type`.
char* place_in(PyObject* column, uint8_t type, int64_t row) {
  PyArrayObject* array = column != nullptr ? as_array(column) : nullptr;
  const bool fits = array != nullptr && PyArray_DESCR(array) == dtype_of(type) &&
                    PyArray_NDIM(array) == 1 && row >= 0 && row < PyArray_DIM(array, 0) &&
                    PyArray_ISCARRAY(array);
  return fits ? PyArray_BYTES(array) + (row * size_of_type(type)) : nullptr;
}

// Stores one number of an info in its column, or returns false. NumPy's bools are left to Python,
// since Gymnasium's versions differ on them.
bool add_number(const nb::dict& columns, nb::handle key, nb::handle value, int64_t row,
                int64_t rows) {
  uint64_t element = 0;
  const uint8_t type = read_scalar(value.ptr(), &element);
  if (type == ENVRING_NO_TYPE || type == ENVRING_BOOL || !PyUnicode_CheckExact(key.ptr()) ||
      PyUnicode_CompareWithASCIIString(key.ptr(), "final_obs") == 0) {
    return false;
  }
  static PyObject* const underscore = PyUnicode_InternFromString("_");
  const nb::object mask_key = checked(PyUnicode_Concat(underscore, key.ptr()));
  if (!columns.contains(key) && !columns.contains(mask_key)) {
    columns[key] = zeros(type, rows);
    columns[mask_key] = zeros(ENVRING_BOOL, rows);
  }
  char* place = place_in(PyDict_GetItem(columns.ptr(), key.ptr()), type, row);
  char* mask = place_in(PyDict_GetItem(columns.ptr(), mask_key.ptr()), ENVRING_BOOL, row);
  if (place == nullptr || mask == nullptr) return false;
  std::memcpy(place, &element, size_of_type(type));
  *mask = 1;
  return true;
}

// VectorEnv._add_info(). From the first value that is not a number on, `in_python` takes over.
nb::object add_info(nb::handle envs, nb::handle columns, nb::handle info, nb::handle row,
                    nb::handle in_python) {
  if (!PyDict_CheckExact(columns.ptr()) || !PyDict_CheckExact(info.ptr()))
    return in_python(envs, columns, info, row);
  if (PyDict_GET_SIZE(info.ptr()) == 0) return nb::borrow(columns);
  static PyObject* const num_envs = PyUnicode_InternFromString("num_envs");
  const auto rows = nb::cast<int64_t>(envs.attr(nb::handle(num_envs)));
  const auto index = nb::cast<int64_t>(row);
  nb::object rest;
  for (const auto [key, value] : nb::borrow<nb::dict>(info)) {
    if (!rest && add_number(nb::borrow<nb::dict>(columns), key, value, index, rows)) continue;
    if (!rest) rest = nb::dict();
    rest[key] = value;
  }
  return rest ? in_python(envs, columns, rest, row) : nb::borrow(columns);
}

// np.stack(rows, out=batch). Returns false unless each row is an array of the batch's own type and
// shape.
bool stack_into(nb::handle rows, nb::handle batch) {
  PyArrayObject* out = as_plain_array(batch);
  if (out == nullptr || !PyArray_ISWRITEABLE(out) ||
      type_of(PyArray_DESCR(out)) == ENVRING_NO_TYPE || !PyList_CheckExact(rows.ptr()) ||
      PyArray_NDIM(out) == 0 || PyList_GET_SIZE(rows.ptr()) != PyArray_DIM(out, 0)) {
    return false;
  }
  const std::span shape(reinterpret_cast<const uint64_t*>(PyArray_DIMS(out)), PyArray_NDIM(out));
  const size_t bytes = PyArray_NBYTES(out) / shape[0];
  char* place = PyArray_BYTES(out);
  for (const nb::handle row : nb::borrow<nb::list>(rows)) {
    PyArrayObject* array = as_plain_array(row);
    if (array == nullptr || PyArray_DESCR(array) != PyArray_DESCR(out) ||
        !has_shape(array, shape.subspan(1)))
      return false;
    std::memmove(std::exchange(place, place + bytes), PyArray_DATA(array), bytes);
  }
  return true;
}

// Whether a deep copy of the info is the same as a shallow one.
bool is_flat(nb::handle info) {
  uint64_t element = 0;
  if (!PyDict_CheckExact(info.ptr())) return false;
  for (const auto [key, value] : nb::borrow<nb::dict>(info)) {
    const bool fixed =
        read_scalar(value.ptr(), &element) != ENVRING_NO_TYPE || PyUnicode_CheckExact(value.ptr());
    if (!fixed || !PyUnicode_CheckExact(key.ptr())) return false;
  }
  return true;
}

// copy.deepcopy(infos). Only infos that are not flat go through the `deepcopy` function.
nb::list copy_infos(const nb::list& infos, nb::handle deepcopy) {
  nb::list copies;
  const nb::dict memo;
  for (const nb::handle info : infos) {
    copies.append(is_flat(info) ? checked(PyDict_Copy(info.ptr())) : deepcopy(info, memo));
  }
  return copies;
}

}  // namespace

void bind_serial(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("add_info", &add_info, any, any, any, any, any);
  module.def("stack_into", &stack_into, any, any);
  module.def("copy_infos", &copy_infos);
}

}  // namespace envring::python
