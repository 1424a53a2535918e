#include "client/bindings/infos.h"

#include <stdexcept>

#include "client/bindings/info_columns.h"
#include "client/bindings/results.h"

namespace envring::python {
namespace {

std::span<const bool> flags_in(nb::handle field) {
  PyArrayObject* array = as_array(field.ptr());
  if (array == nullptr || PyArray_TYPE(array) != NPY_BOOL || !PyArray_ISCARRAY_RO(array)) {
    throw std::invalid_argument("the results' flags are not a contiguous array of bools");
  }
  return {static_cast<const bool*>(PyArray_DATA(array)), static_cast<size_t>(PyArray_SIZE(array))};
}

size_t row_of(nb::handle key, size_t rows) {
  const auto row = nb::cast<size_t>(key);
  if (row >= rows) throw std::invalid_argument("the results have an info with no row");
  return row;
}

}  // namespace

nb::object Infos::decode(nb::handle info) {
  if (!PyBytes_CheckExact(info.ptr())) return nb::borrow(info);
  nb::dict items;
  codec_.read_items(view_of(nb::borrow<nb::bytes>(info)), items);
  return items;
}

nb::dict Infos::by_key(const nb::tuple& results) {
  const size_t rows = flags_in(results[kTerminated]).size();
  const auto resets = nb::cast<nb::dict>(results[kResets]);
  InfoColumns columns(codec_, add_info_, rows);
  for (auto [key, info] : nb::cast<nb::dict>(results[kInfos])) {
    const size_t row = row_of(key, rows);
    if (PyObject* found = resets.size() > 0 ? PyDict_GetItem(resets.ptr(), key.ptr()) : nullptr) {
      const auto reset = nb::cast<nb::tuple>(nb::handle(found));
      columns.add_ending(row, reset[0], decode(info));
      info = reset[1];
    }
    if (PyBytes_CheckExact(info.ptr())) {
      columns.add_items(row, view_of(nb::borrow<nb::bytes>(info)));
    } else {
      columns.add_info(row, info);
    }
  }
  return columns.infos;
}

nb::object Infos::by_env(const nb::tuple& results, nb::handle cut_key) {
  const std::span terminated = flags_in(results[kTerminated]);
  const std::span truncated = flags_in(results[kTruncated]);
  const size_t rows = std::min(terminated.size(), truncated.size());
  nb::object infos = checked(PyTuple_New(static_cast<Py_ssize_t>(rows)));
  for (const auto [key, info] : nb::cast<nb::dict>(results[kInfos])) {
    checked(PyTuple_SetItem(infos.ptr(), row_of(key, rows), decode(info).release().ptr()));
  }
  for (size_t row = 0; row < rows; ++row) {
    if (PyTuple_GET_ITEM(infos.ptr(), row) == nullptr) {
      PyTuple_SET_ITEM(infos.ptr(), row, checked(PyDict_New()).release().ptr());
    }
    if (cut_key.is_none()) continue;
    checked(PyObject_SetItem(PyTuple_GET_ITEM(infos.ptr(), row), cut_key.ptr(),
                             truncated[row] && !terminated[row] ? Py_True : Py_False));
  }
  return infos;
}

}  // namespace envring::python
