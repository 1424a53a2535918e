#include "envs/stack/core.h"

#include <cstring>

#include <nanobind/stl/string.h>

#include "envs/stack/numbers.h"
#include "envs/stack/step.h"

namespace envring::stack {

Core::Core(const Subject& subject, const Value& kwargs)
    : Layer(subject),
      env_(nb::cast<std::string>(setting("id")), kwargs),
      dict_(subject.step.dict()) {
  for (const nb::handle pair : setting("numbers")) {
    const nb::object name = pair[0];
    numbers_.push_back({name, dict_[name], env_.kwargs().get(nb::cast<std::string>(pair[1]))});
  }
  for (const nb::handle sequence : setting("sequences")) {
    sequences_.push_back(sequence);
    append_content(contents_, sequence);
  }
}

void Core::append_content(std::string& out, nb::handle sequence) {
  if (PyArrayObject* array = plain_array(sequence)) {
    out.append(PyArray_BYTES(array), PyArray_NBYTES(array));
    return;
  }
  for (const nb::handle item : sequence) {
    std::array<uint64_t, 2> typed{};
    typed[1] = python::read_scalar(item.ptr(), typed.data());
    out.append(reinterpret_cast<const char*>(typed.data()), sizeof typed);
  }
}

bool Core::is_current() {
  scratch_.clear();
  for (const nb::handle sequence : sequences_) append_content(scratch_, sequence);
  if (broken_ || scratch_ != contents_) return false;

  bool changed = false;
  for (Number& number : numbers_) {
    PyObject* now = find(dict_.ptr(), number.name.ptr(), number.place);
    if (now == number.seen.ptr()) continue;
    uint64_t element = 0;
    broken_ = now == nullptr || python::read_scalar(now, &element) != number.field->type;
    if (broken_) return false;
    std::memcpy(const_cast<void*>(number.field->data), &element, size_of_type(number.field->type));
    number.seen = nb::borrow(now);
    changed = true;
  }
  if (!changed) return true;
  try {
    env_.rebuild();
    on_rebuilt();
  } catch (const std::exception&) {
    broken_ = true;  // Python's step() decides what the value means
  }
  return !broken_;
}

}  // namespace envring::stack
