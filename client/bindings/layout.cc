#include "client/bindings/layout.h"

#include <stdexcept>

#include "client/bindings/info_columns.h"
#include "client/bindings/results.h"

namespace envring::python {
namespace {

nb::handle field(const nb::tuple& results, size_t place) {
  if (PyTuple_GET_SIZE(results.ptr()) != kResultsFields)
    throw std::invalid_argument("expected a Results tuple");
  return PyTuple_GET_ITEM(results.ptr(), place);
}

std::span<const bool> flags_in(nb::handle flags) {
  PyArrayObject* array = as_array(flags.ptr());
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

Layout::Layout(nb::object loads, const nb::object& batcher, nb::object add_info)
    : codec_(nb::none(), std::move(loads)),
      batch_(batcher.attr("batch")),
      stack_(batcher.attr("stack")),
      form_(batcher.attr("form")),
      add_info_(std::move(add_info)) {}

nb::object Layout::observations(const nb::tuple& results) const {
  if (form_.is_none()) return batch_(field(results, kLeaves), field(results, kEnvs));
  return filled(form_, results);
}

nb::object Layout::filled(nb::handle form, const nb::tuple& results) const {
  if (PyLong_CheckExact(form.ptr())) {
    PyObject* leaf = PyTuple_GetItem(field(results, kLeaves).ptr(), PyLong_AsSsize_t(form.ptr()));
    if (leaf == nullptr) throw nb::python_error();
    if (!PyList_CheckExact(leaf)) return nb::borrow(leaf);
    return stack_(form, nb::handle(leaf), field(results, kEnvs));
  }
  if (PyDict_CheckExact(form.ptr())) {
    nb::dict batch;
    for (const auto [key, part] : nb::borrow<nb::dict>(form)) batch[key] = filled(part, results);
    return batch;
  }
  nb::list parts;
  for (const nb::handle part : form) parts.append(filled(part, results));
  return nb::tuple(parts);
}

nb::object Layout::decode(nb::handle info) {
  if (!PyBytes_CheckExact(info.ptr())) return nb::borrow(info);
  nb::dict items;
  codec_.read_items(view_of(nb::borrow<nb::bytes>(info)), items);
  return items;
}

nb::dict Layout::infos_by_key(const nb::tuple& results) {
  if (!field(results, kColumns).is_none()) return nb::cast<nb::dict>(field(results, kColumns));
  const auto infos = nb::cast<nb::dict>(field(results, kInfos));
  if (infos.empty()) return {};
  const size_t rows = flags_in(field(results, kTerminated)).size();
  const auto resets = nb::cast<nb::dict>(field(results, kResets));
  InfoColumns columns(codec_, add_info_, rows);
  for (auto [key, info] : infos) {
    const size_t row = row_of(key, rows);
    if (PyObject* found = !resets.empty() ? PyDict_GetItem(resets.ptr(), key.ptr()) : nullptr) {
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

nb::object Layout::infos_by_env(const nb::tuple& results) { return infos_or(results, nb::dict()); }

nb::object Layout::infos_or(const nb::tuple& results, const nb::dict& usual) {
  const size_t rows = flags_in(field(results, kTerminated)).size();
  nb::object infos = checked(PyTuple_New(static_cast<Py_ssize_t>(rows)));
  for (const auto [key, info] : nb::cast<nb::dict>(field(results, kInfos))) {
    const size_t row = row_of(key, rows);
    PyTuple_SET_ITEM(infos.ptr(), row, decode(info).release().ptr());
  }
  for (size_t row = 0; row < rows; ++row) {
    if (PyTuple_GET_ITEM(infos.ptr(), row) != nullptr) continue;
    PyTuple_SET_ITEM(infos.ptr(), row, checked(PyDict_Copy(usual.ptr())).release().ptr());
  }
  return infos;
}

nb::object Layout::step_by_key(const nb::tuple& results) {
  const nb::dict infos = infos_by_key(results);
  return checked(PyTuple_Pack(5, observations(results).ptr(), field(results, kRewards).ptr(),
                              field(results, kTerminated).ptr(), field(results, kTruncated).ptr(),
                              infos.ptr()));
}

nb::object Layout::step_by_env(const nb::tuple& results, nb::handle cut_key, nb::handle final_key) {
  const std::span terminated = flags_in(field(results, kTerminated));
  const std::span truncated = flags_in(field(results, kTruncated));
  if (truncated.size() != terminated.size())
    throw std::invalid_argument("the results' flags differ in length");
  // Copying a dict is quicker than filling one.
  const nb::dict usual;
  usual[cut_key] = false;
  const nb::object infos = infos_or(results, usual);
  const nb::object ended = new_array(ENVRING_BOOL, std::ssize(terminated));
  const auto put = [&](size_t row, nb::handle key, nb::handle value) {
    checked(PyObject_SetItem(PyTuple_GET_ITEM(infos.ptr(), row), key.ptr(), value.ptr()));
  };
  for (size_t row = 0; row < terminated.size(); ++row) {
    data_of<bool>(ended)[row] = terminated[row] || truncated[row];
  }
  for (const auto [row, info] : nb::cast<nb::dict>(field(results, kInfos))) {
    put(nb::cast<size_t>(row), cut_key, Py_False);
  }
  for (size_t row = 0; row < terminated.size(); ++row) {
    if (truncated[row] && !terminated[row]) put(row, cut_key, Py_True);
  }
  for (const auto [row, reset] : nb::cast<nb::dict>(field(results, kResets))) {
    put(row_of(row, terminated.size()), final_key, nb::cast<nb::tuple>(reset)[0]);
  }
  nb::object rewards = nb::borrow(field(results, kRewards));
  const nb::handle dtype = field(results, kRewardDtype);
  if (dtype.ptr() != reinterpret_cast<PyObject*>(dtype_of(ENVRING_FLOAT64)) &&
      nb::len(field(results, kOutcomes)) == 0) {
    rewards = rewards.attr("astype")(dtype);
  }
  return checked(
      PyTuple_Pack(4, observations(results).ptr(), rewards.ptr(), ended.ptr(), infos.ptr()));
}

nb::object Layout::reset_infos(const nb::tuple& results, nb::handle earlier) {
  const auto infos = nb::borrow<nb::list>(checked(PySequence_List(earlier.ptr())));
  for (const auto [row, reset] : nb::cast<nb::dict>(field(results, kResets))) {
    infos[row_of(row, infos.size())] = decode(nb::cast<nb::tuple>(reset)[1]);
  }
  return checked(PyList_AsTuple(infos.ptr()));
}

}  // namespace envring::python
