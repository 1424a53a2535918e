// Gymnasium's OrderEnforcing and PassiveEnvChecker, which only pass a step on once they are
// content, and the wrappers of SB3's that change nothing but a reset.
#include <utility>
#include <vector>

#include "envs/stack/layer.h"

namespace envring::stack {
namespace {

// The setting `flags` names the attributes that are True once the wrapper only passes steps on.
class Passive final : public Layer {
 public:
  explicit Passive(const Subject& subject)
      : Layer(subject), dict_(nb::object(object().attr("__dict__")).ptr()) {
    for (const nb::handle flag : setting("flags")) flags_.emplace_back(flag.ptr(), 0);
  }

  Outcome step(nb::handle action) override {
    for (auto& [flag, place] : flags_) {
      if (find(dict_, flag, place) != Py_True) return step_in_python(action);
    }
    return pass_below(action);
  }

 private:
  PyObject* dict_;
  std::vector<std::pair<PyObject*, Py_ssize_t>> flags_;
};

ENVRING_LAYER(Passive);

}  // namespace
}  // namespace envring::stack
