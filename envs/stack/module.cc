// envring._stack: native layers for the Python objects that we know.
#include <array>

#include <nanobind/stl/string.h>

#include "envs/atari/images.h"
#include "envs/stack/solo.h"
#include "envs/stack/step.h"
#include "envs/stack/tape.h"

NB_MODULE(_stack, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  using namespace envring::stack;  // NOLINT(google-build-using-namespace)
  envring::python::import_numpy();
  nb::set_leak_warnings(false);
  static const std::array<PyType_Slot, 2> step_slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(Step::traverse)}, {}}};

  nb::class_<Step>(module, "Step", nb::type_slots(step_slots.data()))
      .def(
          "__init__",
          [](nb::pointer_and_handle<Step> self, nb::object object, nb::object below,
             nb::object helpers) {
            new (self.p) Step(self.h, std::move(object), std::move(below), std::move(helpers));
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("configure", &Step::configure)
      .def_static("seal", &Step::seal)
      .def("drop", &Step::drop)
      .def("is_current", &Step::is_current)
      .def_prop_ro("layer", [](const Step& step) { return nb::borrow(step.object()); });

  nb::class_<Tape>(module, "Tape")
      .def(nb::init<nb::handle, size_t, nb::object>())
      .def_prop_ro("steps", &Tape::steps)
      .def_prop_rw("rows", &Tape::rows, &Tape::set_rows)
      .def("watch", &Tape::watch);
  module.def("note_step", &Tape::note, nb::arg(), nb::arg().none());
  module.def("tell_tape", &Tape::tell);
  module.def("try_step", &Step::try_step, nb::arg(), nb::arg().none());
  module.def("try_reset", &Step::try_reset);
  module.def("shrink", [](const nb::object& first, const nb::object& second, const nb::tuple& shape,
                          bool wide) {
    Resizer resize(first.attr("shape"), shape, wide);
    const std::array images = {bytes_of(first, resize.from()), bytes_of(second, resize.from())};
    if (images[0] == nullptr || images[1] == nullptr) {
      throw std::invalid_argument("the images must be plain arrays of uint8 with one shape");
    }
    return resize(images[0], images[1]);
  });

  const auto fields = [](nb::handle dict) { return envring_fields(value_of(dict)); };
  nb::class_<Solo>(module, "Solo")
      .def("__init__", [](Solo* self, const std::string& id,
                          const nb::dict& kwargs) { new (self) Solo(id, value_of(kwargs)); })
      .def("__init__",
           [](Solo* self, const std::string& id, const nb::dict& kwargs, const nb::int_& model,
              const nb::int_& data) {
             new (self) Solo(id, value_of(kwargs),
                             {PyLong_AsVoidPtr(model.ptr()), PyLong_AsVoidPtr(data.ptr())});
           })
      .def("describe", &Solo::describe)
      .def("set_action", &Solo::set_action, nb::arg().none())
      .def("step", [](Solo& solo, nb::handle owner) { return solo.step(owner, false).whole(); })
      .def("reset", [=](Solo& solo, nb::handle owner,
                        const nb::dict& options) { return solo.reset(owner, fields(options)); })
      .def("render", &Solo::render)
      .def("save", &Solo::save)
      .def("load", [=](Solo& solo, const nb::dict& state) { solo.load(fields(state)); })
      .def("parameters", [=](Solo& solo, int purpose, const nb::dict& values) {
        return solo.parameters(purpose, fields(values));
      });
}
