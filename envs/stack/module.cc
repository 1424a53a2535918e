// envring._stack: native layers for the Python objects that we know.
#include <array>

#include <nanobind/stl/string.h>

#include "envs/stack/single_env.h"
#include "envs/stack/step.h"
#include "envs/stack/tape.h"
#include "envs/wrappers/images.h"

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
  module.def("try_reset", [](nb::handle object) { return Step::try_other(object, &Layer::reset); });
  module.def("try_base_observe",
             [](nb::handle object) { return Step::try_other(object, &Layer::base_observe); });
  module.def(
      "try_base_step",
      [](nb::handle object, nb::handle action) {
        return Step::try_other(object, &Layer::base_step, action);
      },
      nb::arg(), nb::arg().none());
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
  nb::class_<SingleEnv>(module, "SingleEnv")
      .def("__init__", [](SingleEnv* self, const std::string& id,
                          const nb::dict& kwargs) { new (self) SingleEnv(id, value_of(kwargs)); })
      .def("describe", &SingleEnv::describe)
      .def("set_action", &SingleEnv::set_action, nb::arg().none())
      .def("step", [](SingleEnv& env, nb::handle owner) { return env.step(owner, false).whole(); })
      .def("reset", [=](SingleEnv& env, nb::handle owner,
                        const nb::dict& options) { return env.reset(owner, fields(options)); })
      .def("render", &SingleEnv::render)
      .def("save", &SingleEnv::save)
      .def("load", [=](SingleEnv& env, const nb::dict& state) { env.load(fields(state)); })
      .def("parameters", [=](SingleEnv& env, int purpose, const nb::dict& values) {
        return env.parameters(purpose, fields(values));
      });
}
