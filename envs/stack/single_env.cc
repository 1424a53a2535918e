#include "envs/stack/single_env.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "envs/stack/numbers.h"
#include "shared/python/leaves.h"
#include "shared/python/objects.h"

namespace envring::stack {
namespace {

python::ObjectCodec plain_codec() {
  return {nb::module_::import_("pickle").attr("dumps"), nb::none()};
}

size_t elements_of(const std::vector<uint64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

nb::object errors(const char* name) {
  return nb::module_::import_("envring._shared.errors").attr(name);
}

// Stands in for a random number after an error. It varies, so that an env which draws until it
// likes the number still ends.
double any_number() {
  static double last = 0;
  return last = std::fmod(last + std::numbers::phi, 1);
}

void require(bool present, const char* what) {
  if (!present) throw std::invalid_argument(std::string("its plug-in has no ") + what);
}

}  // namespace

Value value_of(nb::handle object) { return Value::decode(plain_codec().encode(object)); }

// No exception may cross the C ABI, so run() throws the first one afterwards.
template <class Body>
void SingleEnv::inside(const envring_host* host, const Body& body) {
  SingleEnv& env = *static_cast<SingleEnv*>(const_cast<envring_host*>(host));
  try {
    if (!env.error_) body(env);
  } catch (...) {
    env.error_ = std::current_exception();
  }
}

template <class Call>
nb::dict SingleEnv::run(nb::handle owner, const Call& call) {
  nb::dict output;
  owner_ = owner;
  output_ = output;
  call();
  saving_into_ = nullptr;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  return output;
}

SingleEnv::SingleEnv(const std::string& id, const Value& kwargs)
    : envring_host{}, plugin_(load_plugin(id)), kwargs_(kwargs) {
  get = [](const envring_fields* fields, const char* name) { return fields->get(name); };
  put = [](const envring_host* host, uint32_t, const char* name, const envring_field* field) {
    inside(host, [&](SingleEnv& env) { env.add(name, *field); });
  };
  uniform = [](const envring_host* host, uint32_t) {
    double value = any_number();
    inside(host, [&](SingleEnv& env) { value = env.draw("random"); });
    return value;
  };
  normal = [](const envring_host* host, uint32_t) {
    double value = any_number();
    inside(host, [&](SingleEnv& env) { value = env.draw("standard_normal"); });
    return value;
  };
  fail = [](const envring_host* host, uint32_t, int bad_input, const char* message) {
    inside(host, [&](SingleEnv&) {
      if (PyErr_Occurred() == nullptr) {
        PyErr_SetObject(bad_input != 0 ? PyExc_ValueError : errors("Error").ptr(),
                        python::text_of(message).ptr());
      }
      throw nb::python_error();
    });
  };
  warn = [](const envring_host* host, uint32_t, const char* message) {
    inside(host, [&](SingleEnv&) { errors("warn")(python::text_of(message)); });
  };
  rebuild();
}

void SingleEnv::rebuild() {
  const envring_fields* const kwargs = &kwargs_;
  envring_spec spec{};
  decltype(instance_) made(nullptr, plugin_.destroy);
  run({}, [&] { made.reset(plugin_.create(this, 1, &kwargs, &spec)); });
  if (!made) throw std::runtime_error("the plug-in's create() failed and gave no reason");
  const std::unique_ptr<control::SpacesT> spaces = spaces_of(spec);
  instance_ = std::move(made);
  spec_ = spec;
  spec_.observation.type = spaces->observation[0]->type;
  observation_shape_ = spaces->observation[0]->shape;
  action_shape_ = spaces->action->shape;
  observation_.resize(elements_of(observation_shape_));
  action_.resize(elements_of(action_shape_));
  rows_ = {reinterpret_cast<char*>(action_.data()),
           0,
           &action_type_,
           reinterpret_cast<char*>(observation_.data()),
           0,
           &reward_,
           &reward_type_,
           &terminated_,
           &truncated_};
  reward_type_ = ENVRING_FLOAT64;
}

nb::dict SingleEnv::describe() const {
  const std::unique_ptr<control::SpacesT> spaces = spaces_of(spec_);
  const nb::dict facts;
  facts["observation"] = python::describe_leaf(*spaces->observation[0]);
  facts["action"] = python::describe_leaf(*spaces->action);
  facts["max_episode_steps"] = spec_.max_episode_steps;
  facts["frame_width"] = plugin_.render != nullptr ? spec_.frame_width : 0;
  facts["frame_height"] = plugin_.render != nullptr ? spec_.frame_height : 0;
  facts["frames_per_second"] = spec_.frames_per_second;
  facts["used_kwargs"] = kwargs_.names(true);
  facts["settings"] = plain_codec().decode(kwargs_.plain_and_asked().encode());
  return facts;
}

void SingleEnv::add(const char* name, const envring_field& field) {
  if (saving_into_ != nullptr) {
    const envring_field* place = saving_into_->get(name);
    if (place == nullptr || place->type != field.type || place->count != field.count) {
      throw std::runtime_error(std::string("the env's state has changed its field ") + name);
    }
    std::memcpy(const_cast<void*>(place->data), field.data, field.count * size_of_type(field.type));
    return;
  }
  const size_t place = PyDict_GET_SIZE(output_.ptr());
  if (place >= keys_.size()) keys_.resize(place + 1);
  auto& [text, key] = keys_[place];
  if (!key || text != name) keys_[place] = {name, python::text_of(name)};
  nb::object value = nb::none();
  if (field.type == ENVRING_TEXT) {
    value = python::text_of({static_cast<const char*>(field.data), field.count});
  } else if (size_of_type(field.type) != 0 && field.is_array != 0) {
    value = python::copy_array(field.type, static_cast<int64_t>(field.count), {}, field.data);
  } else if (size_of_type(field.type) != 0) {
    value = python::make_scalar(field.type, field.data);
  }
  checked(PyDict_SetItem(output_.ptr(), key.ptr(), value.ptr()));
}

double SingleEnv::draw(const char* method) {
  if (!owner_)
    throw std::runtime_error("an env may draw random numbers only in reset() and step()");
  return nb::cast<double>(owner_.attr("np_random").attr(method)());
}

nb::object SingleEnv::observation() const {
  if (spec_.observation.choices != 0)
    return python::make_scalar(ENVRING_INT64, observation_.data());
  return python::copy_array(spec_.observation.type, python::kNoRows, observation_shape_,
                            observation_.data());
}

bool SingleEnv::set_action(nb::handle action) {
  if (spec_.action.choices != 0) {
    int64_t choice = -1;
    action_type_ = without_plain(python::read_scalar(action.ptr(), &choice));
    std::memcpy(action_.data(), &choice, sizeof choice);
    return action_type_ == ENVRING_INT64 && choice >= 0 &&
           std::cmp_less(choice, spec_.action.choices);
  }
  PyArrayObject* array = python::as_array(action.ptr());
  if (array == nullptr || !PyArray_ISCARRAY_RO(array) || !python::has_shape(array, action_shape_))
    return false;
  action_type_ = python::type_of(PyArray_DESCR(array));
  if (action_type_ != ENVRING_FLOAT32 && action_type_ != ENVRING_FLOAT64) return false;
  std::memcpy(action_.data(), PyArray_DATA(array), action_.size() * size_of_type(action_type_));
  return true;
}

Outcome SingleEnv::step(nb::handle owner, bool plain) {
  nb::dict info = run(owner, [&] { plugin_.step(instance_.get(), 0, 1, &rows_); });
  const uint8_t type =
      reward_type_ | (plain && reward_type_ == ENVRING_FLOAT64 ? ENVRING_PLAIN : 0);
  nb::object reward = python::make_scalar(ENVRING_FLOAT64 | (type & ENVRING_PLAIN), &reward_);
  if (type == (ENVRING_INT64 | ENVRING_PLAIN)) {
    reward = checked(PyLong_FromDouble(reward_));
  } else if (without_plain(type) != ENVRING_FLOAT64 && size_of_type(type) != 0) {
    reward = nb::handle(reinterpret_cast<PyObject*>(python::dtype_of(type)->typeobj))(reward);
  }
  return {observation(), std::move(reward), nb::bool_(terminated_ != 0), nb::bool_(truncated_ != 0),
          std::move(info)};
}

nb::tuple SingleEnv::reset(nb::handle owner, const envring_fields& options) {
  const nb::dict info = run(owner, [&] { plugin_.reset(instance_.get(), 0, &options, &rows_); });
  return nb::make_tuple(observation(), info);
}

nb::object SingleEnv::render() {
  require(plugin_.render != nullptr, "render(), which frames need");
  const std::array<uint64_t, 3> shape = {spec_.frame_height, spec_.frame_width, 3};
  const std::vector<uint8_t> black(shape[0] * shape[1] * shape[2]);
  nb::object frame = python::copy_array(ENVRING_UINT8, python::kNoRows, shape, black.data());
  run({}, [&] { plugin_.render(instance_.get(), 0, python::data_of<uint8_t>(frame)); });
  return frame;
}

nb::dict SingleEnv::save() {
  require(plugin_.save != nullptr, "save(), which snapshots need");
  return run({}, [&] { plugin_.save(instance_.get(), 0); });
}

void SingleEnv::save_into(const envring_fields& state) {
  saving_into_ = &state;
  run({}, [&] { plugin_.save(instance_.get(), 0); });
}

void SingleEnv::load(const envring_fields& state) {
  require(plugin_.load != nullptr, "load(), which snapshots need");
  run({}, [&] { plugin_.load(instance_.get(), 0, &state); });
}

nb::dict SingleEnv::parameters(int purpose, const envring_fields& values) {
  nb::dict listed = run({}, [&] {
    if (plugin_.parameters != nullptr) plugin_.parameters(instance_.get(), 0, purpose, &values);
  });
  const std::vector<std::string> unknown = values.names(false);
  if (!unknown.empty())
    throw std::invalid_argument("it has no parameter called '" + unknown[0] + "'");
  return listed;
}

}  // namespace envring::stack
