// A MuJoCo env as a layer. It steps the Python env's own model and data, so nothing is copied.
#include <array>

#include "envs/families/mujoco/loan.h"
#include "envs/stack/core.h"
#include "envs/stack/step.h"

namespace envring::stack {
namespace {

const Name kMjStep("mj_step");

// Further settings: the `mujoco` module, and the env's `model` and `data`.
class MuJoCo final : private envs::Binding, public Core {
 public:
  explicit MuJoCo(const Subject& subject)
      : Core(subject, kwargs_with(subject, this)),
        module_(setting("mujoco")),
        model_(setting("model")),
        data_(setting("data")) {}

  Outcome step(nb::handle action) override {
    return env_.set_action(action) ? env_.step(object(), false) : step_in_python(action);
  }

 private:
  static Value kwargs_with(const Subject& subject, const Binding* binding) {
    const auto address = reinterpret_cast<uintptr_t>(binding);
    return value_of(subject.settings["kwargs"])
        .set("mujoco.binding",
             Value::bytes({reinterpret_cast<const char*>(&address), sizeof address}));
  }

  bool advance(int sub_steps) const override {
    const nb::int_ count(sub_steps);
    const std::array arguments = {module_.ptr(), model_.ptr(), data_.ptr(), count.ptr()};
    return nb::steal(PyObject_VectorcallMethod(kMjStep.ptr(), arguments.data(), arguments.size(),
                                               nullptr))
        .is_valid();
  }
  bool is_sealed() const override { return Step::is_sealed(); }

  nb::handle module_, model_, data_;
};

ENVRING_LAYER(MuJoCo);

}  // namespace
}  // namespace envring::stack
