// Gymnasium's OrderEnforcing and PassiveEnvChecker, which only pass a step on once they are
// content.
#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

// Its setting `flags` names the attributes that are then True.
class Passive final : public Layer {
 public:
  explicit Passive(const Subject& subject)
      : Layer(subject),
        dict_(nb::object(object().attr("__dict__")).ptr()),
        flags_(nb::cast<nb::tuple>(setting("flags")).ptr()) {}

  Outcome step(nb::handle action) override {
    for (const nb::handle flag : nb::borrow<nb::tuple>(flags_)) {
      if (PyDict_GetItemWithError(dict_.ptr(), flag.ptr()) != Py_True)
        return step_in_python(action);
    }
    return pass_below(action);
  }

 private:
  nb::handle dict_, flags_;
};

ENVRING_LAYER(Passive);

}  // namespace
}  // namespace envring::stack
