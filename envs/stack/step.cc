#include "envs/stack/step.h"

#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

namespace envring::stack {
namespace {

const Name kEnv("env"), kStep("step");
constexpr uint64_t kMostPatience = 4096;

std::unordered_map<PyObject*, Step*>& steps_by_object() {
  // Never freed, since a Step may end after this library's statics.
  static auto* const steps = std::make_unique<std::unordered_map<PyObject*, Step*>>().release();
  return *steps;
}

}  // namespace

Step::Step(nb::handle self, nb::object object, nb::object below, nb::object helpers)
    : self_(self),
      object_(std::move(object)),
      dict_(object_.attr("__dict__")),
      below_(std::move(below)),
      helpers_(std::move(helpers)),
      below_step_(below_.is_none() ? nullptr : nb::cast<Step*>(below_)) {
  steps_by_object()[object_.ptr()] = this;
}

Step::~Step() {
  if (of(object_.ptr()) == this) steps_by_object().erase(object_.ptr());
}

Step* Step::of(PyObject* object) {
  const auto found = steps_by_object().find(object);
  return found != steps_by_object().end() ? found->second : nullptr;
}

void Step::seal(bool sealed) {
  if (std::exchange(has_put_off_, false)) {
    for (const auto& [object, step] : steps_by_object()) {
      if (step->layer_ != nullptr) step->layer_->settle();
    }
  }
  seal_ = sealed ? ++seals_ : 0;
}

bool Step::Watch::holds() const {
  if (key != nullptr) return find(holder, key, place) == value;
  if (PyCell_Check(holder)) return PyCell_GET(holder) == value;
  if (PyFunction_Check(holder)) return PyFunction_GET_CODE(holder) == value;
  // CPython clears the tag when the class or one of its bases changes.
  return version != 0 && reinterpret_cast<PyTypeObject*>(holder)->tp_version_tag == version;
}

void Step::configure(const std::string& layer, nb::object settings, const nb::list& watches) {
  drop();
  nb::list kept;
  dict_ = object_.attr("__dict__");
  kept.append(dict_);
  kept.append(settings);
  kept.append(watches);
  std::vector<Watch> made;
  for (const nb::handle one : watches) {
    Watch watch{one.ptr()};
    if (PyType_Check(one.ptr())) {
      nb::hasattr(one, kStep.ptr());  // a lookup gives the class its tag
      watch.version = reinterpret_cast<PyTypeObject*>(one.ptr())->tp_version_tag;
    } else if (PyFunction_Check(one.ptr())) {
      watch.value = PyFunction_GET_CODE(one.ptr());
    } else if (PyCell_Check(one.ptr())) {
      watch.value = PyCell_GET(one.ptr());
    } else {
      const auto entry = nb::cast<nb::tuple>(one);
      watch = {nb::cast<nb::dict>(entry[0]).ptr(), PyTuple_GET_ITEM(entry.ptr(), 1)};
      watch.value = PyDict_GetItem(watch.holder, watch.key);
    }
    if (watch.value != nullptr) kept.append(nb::handle(watch.value));
    made.push_back(watch);
  }
  std::unique_ptr<Layer> made_layer = Registration::find(layer)({*this, settings});
  kept.append(nb::capsule(made_layer.get(), [](void* pointer) noexcept {
    const std::unique_ptr<Layer> owned(static_cast<Layer*>(pointer));
  }));
  layer_ = made_layer.release();
  watches_ = std::move(made);
  kept_ = std::move(kept);
  attributes_ = PyDict_GET_SIZE(dict_.ptr());
  for (Py_ssize_t place = 0, next = 0; PyDict_Next(dict_.ptr(), &next, &last_key_, nullptr) != 0;
       place = next) {
    last_place_ = place;
  }
}

void Step::drop() {
  layer_ = nullptr;
  current_under_ = 0;
  watches_.clear();
  kept_.reset();
}

// A dict keeps its order, so a new attribute comes after the last one.
bool Step::has_the_same_attributes() const {
  Py_ssize_t place = last_place_;
  PyObject* key = nullptr;
  return checked(PyObject_GenericGetDict(object_.ptr(), nullptr)).is(dict_) &&
         PyDict_GET_SIZE(dict_.ptr()) == attributes_ &&
         PyDict_Next(dict_.ptr(), &place, &key, nullptr) != 0 && key == last_key_ &&
         PyDict_Next(dict_.ptr(), &place, nullptr, nullptr) == 0;
}

bool Step::is_current() {
  return layer_ != nullptr && has_the_same_attributes() &&
         object_.type().ptr() == watches_.at(0).holder &&
         std::ranges::all_of(watches_, &Watch::holds) && layer_->is_current();
}

bool Step::is_ready() {
  ++steps_;
  if (seal_ != 0 && current_under_ == seal_) return true;
  if (is_current()) {
    current_under_ = seal_;
    return true;
  }
  if (steps_ < next_look_) return false;
  const bool lasted = steps_ - next_look_ > 100;
  patience_ = lasted ? 0 : std::min((2 * patience_) + 1, kMostPatience);
  next_look_ = steps_ + patience_;
  const nb::object alive = nb::borrow(self_);
  helper("look_at")(alive);
  return is_current() && Py_REFCNT(alive.ptr()) > 1;
}

nb::object Step::try_step(nb::handle object, nb::handle action) {
  Step* step = of(object.ptr());
  if (step == nullptr || step->is_in_python_ || !step->is_ready())
    return nb::borrow(Py_NotImplemented);
  return step->run(action).whole();
}

Outcome Step::run(nb::handle action) {
  // Python code further down may have this object looked at again, or let go of its Step.
  const nb::object alive = nb::borrow(self_);
  const nb::object kept = kept_;
  return layer_->step(action);
}

Outcome Step::step_below(nb::handle action) {
  const nb::object env = nb::borrow(find(dict_.ptr(), kEnv.ptr(), env_place_));
  if (!env) return {.packed = attribute(object_, kEnv).attr("step")(action)};
  if (below_step_ != nullptr && env.is(below_step_->object_) && below_step_->is_ready()) {
    return below_step_->run(action);
  }
  return {.packed = checked(PyObject_CallMethodOneArg(env.ptr(), kStep.ptr(), action.ptr()))};
}

Outcome Step::in_python(nb::handle action, const Outcome* below) {
  struct Scope {
    ~Scope() { *flag = before; }
    bool* flag;
    bool before;
  };
  const Scope scope{&is_in_python_, std::exchange(is_in_python_, true)};
  if (below != nullptr) return {.packed = helper("finish")(object_, action, below->whole())};
  return {.packed = attribute(object_.type(), kStep)(object_, action)};
}

// An env may hold its vector env, which holds the Step.
int Step::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const Step& step = *nb::inst_ptr<Step>(self);
  for (const nb::object* held :
       {&step.object_, &step.dict_, &step.below_, &step.helpers_, &step.kept_}) {
    Py_VISIT(held->ptr());
  }
  return 0;
}

}  // namespace envring::stack
