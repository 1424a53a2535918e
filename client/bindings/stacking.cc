#include <cstring>
#include <type_traits>

#include "client/bindings/vec_wrappers.h"

namespace envring::python {
namespace {

// Copies `count` pieces of `bytes` each to places that are `stride` apart.
template <class Size>
void scatter(const char* from, char* to, size_t count, Size bytes, size_t stride) {
  for (size_t i = 0; i < count; ++i) std::memcpy(to + (i * stride), from + (i * bytes), bytes);
}

// A new array of the stacks, each without its oldest frame and with its new one. The stack of an
// env that is done starts again from zeros. Returns None to leave the work to Python.
nb::object push_frames(nb::handle stacks, nb::handle frames, nb::handle dones, bool first_axis) {
  PyArrayObject* old = as_plain_array(stacks);
  PyArrayObject* added = as_plain_array(frames);
  PyArrayObject* ended = as_plain_array(dones);
  if (old == nullptr || added == nullptr || ended == nullptr || PyArray_NDIM(old) < 2 ||
      PyArray_NDIM(added) != PyArray_NDIM(old) || type_of(PyArray_DESCR(old)) == 0 ||
      PyArray_TYPE(added) != PyArray_TYPE(old) || PyArray_TYPE(ended) != NPY_BOOL ||
      PyArray_NDIM(ended) != 1 || PyArray_SIZE(ended) != PyArray_DIM(old, 0)) {
    return nb::none();
  }
  const int axis = first_axis ? 1 : PyArray_NDIM(old) - 1;
  size_t cells = 1;  // in one env's stack: runs of bytes in which its frames lie one after another
  for (int i = 0; i < PyArray_NDIM(old); ++i) {
    const npy_intp room = PyArray_DIM(old, i) - PyArray_DIM(added, i);
    if (i == axis ? room < 0 : room != 0) return nb::none();
    if (i > 0 && i < axis) cells *= PyArray_DIM(old, i);
  }

  nb::object result = new_array_like(old, PyArray_TYPE(old));
  const size_t envs = PyArray_DIM(old, 0);
  const size_t cell = PyArray_NBYTES(old) / envs / cells;
  const size_t piece = PyArray_NBYTES(added) / envs / cells;
  for (size_t env = 0; env < envs; ++env) {
    char* stack = data_of(result) + (env * cells * cell);
    const char* frame = PyArray_BYTES(added) + (env * cells * piece);
    // One copy shifts all cells. What it carries over a cell's edge lands in the new frame's place,
    // and is overwritten below.
    if (PyArray_BYTES(ended)[env] != 0) {
      std::memset(stack, 0, (cells * cell) - piece);
    } else {
      std::memcpy(stack, PyArray_BYTES(old) + (env * cells * cell) + piece, (cells * cell) - piece);
    }
    // Grey and RGB pixels are worth a copy of a constant size.
    char* place = stack + cell - piece;
    if (piece == 1) {
      scatter(frame, place, cells, std::integral_constant<size_t, 1>(), cell);
    } else if (piece == 3) {
      scatter(frame, place, cells, std::integral_constant<size_t, 3>(), cell);
    } else {
      scatter(frame, place, cells, piece, cell);
    }
  }
  return result;
}

}  // namespace

void bind_stacking(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("push_frames", &push_frames, any, any, any, nb::arg());
}

}  // namespace envring::python
