// A MuJoCo env as a layer. It steps the Python env's own model and data, so nothing is copied.
#include <array>

#include "envs/mujoco/loan.h"
#include "envs/stack/core.h"
#include "envs/stack/step.h"

namespace envring::stack {
namespace {

const Name kMjStep("mj_step");

// Further settings: the `mujoco` module, and the env's `model` and `data`.
envs::Loan loan_from(nb::handle settings) {
  const auto borrow = [&](const char* name) { return nb::object(settings[name]).ptr(); };
  const auto address = [&](const char* name) {
    return PyLong_AsVoidPtr(nb::object(settings[name].attr("_address")).ptr());
  };
  return {
      address("model"), address("data"),
      [module = borrow("mujoco"), model = borrow("model"), data = borrow("data")](int sub_steps) {
        const nb::int_ count(sub_steps);
        const std::array arguments = {module, model, data, count.ptr()};
        return nb::steal(PyObject_VectorcallMethod(kMjStep.ptr(), arguments.data(),
                                                   arguments.size(), nullptr))
            .is_valid();
      },
      Step::is_sealed};
}

class MuJoCo final : public Core {
 public:
  explicit MuJoCo(const Subject& subject) : Core(subject, loan_from(subject.settings)) {}

  Outcome step(nb::handle action) override {
    return solo_.set_action(action) ? solo_.step(object(), false) : step_in_python(action);
  }
};

ENVRING_LAYER(MuJoCo);

}  // namespace
}  // namespace envring::stack
