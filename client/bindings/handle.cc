#include "client/bindings/handle.h"

#include <algorithm>
#include <utility>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/src/native_state.h"
#include "client/src/recovery.h"

namespace envring::python {
namespace {

nb::dict describe_leaf(const control::LeafT& leaf) {
  const nb::dict facts;
  facts["discrete"] = leaf.kind == control::SpaceKind::Discrete;
  facts["dtype"] = nb::handle(leaf.kind == control::SpaceKind::Other
                                  ? Py_None
                                  : reinterpret_cast<PyObject*>(dtype_of(leaf.type)));
  facts["shape"] = leaf.shape;
  facts["low"] = leaf.low;
  facts["high"] = leaf.high;
  return facts;
}

}  // namespace

void check_signals() {
  const nb::gil_scoped_acquire gil;
  checked(PyErr_CheckSignals());
}

Handle::Handle(client::Grant grant, client::Settings settings, ObjectCodec codec, ObjectCodec calls)
    : codec_(std::move(codec)),
      calls_(std::move(calls)),
      session_(std::move(grant), std::move(settings)) {
  session_.settings().warn = [this](const std::string& text) {
    const nb::gil_scoped_acquire gil;
    if (hooks_) hooks_.attr("warn")(text_of(text));
  };
  session_.settings().on_tap = [this](Message& message) {
    const nb::gil_scoped_acquire gil;
    if (!hooks_) return;
    const control::TapT& tap = *message.body.AsTap();
    hooks_.attr("on_tap")(message.fds[0].release(), message.fds[1].release(), tap.env, tap.seconds);
  };
  session_.connection().on_tick = [this] {
    if (closing_) throw Error("the pool was closed by another thread");
    check_signals();
  };
}

Handle::Lock Handle::lock() {
  // In a fork, the thread that held it may not exist.
  if (session_.forked()) session_.check_usable();
  Lock held(mutex_, std::try_to_lock);
  if (!held) {
    const nb::gil_scoped_release gil;
    held.lock();
  }
  return held;
}

nb::dict Handle::describe() {
  const control::AttachedT& pool = session_.pool();
  const control::SpacesT& spaces = *pool.shape->spaces;
  const nb::dict facts;
  facts["num_envs"] = pool.shape->num_envs;
  facts["native"] = session_.is_native();
  facts["has_twin"] = session_.batch().has_twin();
  facts["built_twice"] = pool.built_twice;
  facts["reason"] = text_of(pool.reason);
  facts["plugin"] = pool.value.empty() ? nb::none() : codec_.decode(as_text(pool.value));
  facts["action"] = describe_leaf(*spaces.action);
  facts["observation"] =
      session_.is_native() ? nb::object(describe_leaf(*spaces.observation.at(0))) : nb::none();
  return facts;
}

void Handle::set_hooks(nb::object hooks, bool report_episodes) {
  hooks_ = std::move(hooks);
  unpacker_.emplace(session_, codec_, hooks_);
  session_.settings().report_episodes = report_episodes;
}

void Handle::drain() {
  const Lock held = lock();
  if (session_.is_at_rest()) return;
  const nb::gil_scoped_release gil;
  session_.drain();
}

std::span<const uint32_t> Handle::prepare_step(const std::optional<Slots>& envs) {
  if (envs) {
    session_.check_usable();
    session_.check_idle(*envs);
  } else {
    drain();
  }
  const std::span<const uint32_t> targets = envs ? *envs : session_.all_envs();
  for (size_t i = 0; session_.any_needs_reset() && i < targets.size(); ++i) {
    if (session_.needs_reset(targets[i])) hooks_.attr("raise_reset_needed")(targets[i]);
  }
  return targets;
}

void Handle::send_step(const std::optional<Slots>& envs) {
  if (envs) return session_.send(Op::kStep, *envs);
  session_.send(Op::kStep, 0, session_.batch().num_envs);
}

bool Handle::send_rows(nb::handle actions, const std::optional<Slots>& envs) {
  const Column& column = session_.batch().actions;
  PyArrayObject* array = as_array(actions.ptr());
  if (array == nullptr || column.type == ENVRING_NO_TYPE || !has_shape(array, column.shape, 1) ||
      !PyArray_ISCARRAY_RO(array) ||
      std::cmp_not_equal(PyArray_DIM(array, 0), envs ? envs->size() : session_.batch().num_envs)) {
    return false;
  }
  const uint8_t type = type_of(PyArray_DESCR(array));
  const bool wants_integers = column.type < ENVRING_FLOAT16;
  const bool native_takes = wants_integers ? type == ENVRING_INT64 : type > ENVRING_FLOAT16;
  const bool python_takes = type != ENVRING_NO_TYPE && (!wants_integers || type < ENVRING_FLOAT16);
  if (!(session_.is_native() ? native_takes : python_takes)) return false;

  const Lock held = lock();
  if (prepare_step(envs).empty()) return true;
  session_.write_actions(type, PyArray_DATA(array), envs ? *envs : std::span<const uint32_t>());
  send_step(envs);
  return true;
}

void Handle::send_each(const nb::list& actions, const std::optional<Slots>& envs) {
  const Lock held = lock();
  const std::span<const uint32_t> targets = prepare_step(envs);
  Batch& batch = session_.batch();
  for (size_t i = 0; i < targets.size(); ++i) {
    const nb::object action = actions[i];
    if (session_.is_native()) {
      PyArrayObject* array = as_array(action.ptr());
      if (array == nullptr || !has_shape(array, batch.actions.shape) ||
          !PyArray_ISCARRAY_RO(array)) {
        throw std::invalid_argument("an action is not a contiguous array of its space's shape");
      }
      session_.write_actions(type_of(PyArray_DESCR(array)), PyArray_DATA(array),
                             targets.subspan(i, 1));
    } else {
      batch.requests.assign(targets[i], codec_.encode(action));
      batch.action_types[targets[i]] = ENVRING_NO_TYPE;
    }
  }
  send_step(envs);
}

void Handle::write_requests(const Slots& slots, const nb::list& requests) {
  const bool is_twin = session_.batch().has_twin() && slots == Slots{session_.batch().num_envs};
  if (!is_twin) session_.check_idle(slots);
  nb::object last;
  std::string encoded;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (const nb::object request = requests[i]; !request.is(last)) {
      const uint64_t pickles = calls_.pickles();
      encoded = request.is_none() ? "" : calls_.encode(request);
      // A pickle may hand over a descriptor, which only one worker can take.
      last = calls_.pickles() == pickles ? request : nb::object();
    }
    session_.batch().requests.assign(slots[i], encoded);
  }
}

void Handle::send(bool is_reset, Slots slots, const nb::list& requests) {
  const Lock held = lock();
  drain();
  write_requests(slots, requests);
  sent_ = std::move(slots);
  const nb::gil_scoped_release gil;
  session_.send(is_reset ? Op::kReset : Op::kCall, sent_);
}

nb::list Handle::call(const Slots& slots, const nb::list& requests) {
  const Lock held = lock();
  {
    const nb::gil_scoped_release gil;
    session_.drain_calls();
  }
  write_requests(slots, requests);
  {
    const nb::gil_scoped_release gil;
    session_.run(Op::kCall, slots);
  }
  return unpacker_.value().replies(slots);
}

bool Handle::wait_for_all(std::optional<double> timeout) {
  const uint32_t count = pending();
  const nb::gil_scoped_release gil;
  if (!session_.wait(count, timeout ? now() + from_seconds(*timeout) : kNever)) return false;
  if (count == session_.batch().num_envs &&
      session_.exchange().turn(count) == client::Turn::kIdle) {
    session_.take_all();
  } else {
    session_.take();
  }
  return true;
}

nb::object Handle::gymnasium_step(std::optional<double> timeout, bool views) {
  const Lock held = lock();
  return wait_for_all(timeout) ? unpacker_.value().gymnasium_step(session_.all_envs(), views)
                               : nb::none();
}

nb::object Handle::gymnasium_reset(std::optional<double> timeout, bool views) {
  const Lock held = lock();
  return wait_for_all(timeout) ? unpacker_.value().gymnasium_reset(sent_, views) : nb::none();
}

nb::object Handle::replies(std::optional<double> timeout) {
  const Lock held = lock();
  return wait_for_all(timeout) ? nb::object(unpacker_.value().replies(sent_)) : nb::none();
}

nb::object Handle::sb3_step() {
  const Lock held = lock();
  wait_for_all(std::nullopt);
  return unpacker_.value().sb3_step();
}

nb::object Handle::sb3_reset() {
  const Lock held = lock();
  wait_for_all(std::nullopt);
  return unpacker_.value().sb3_reset();
}

nb::object Handle::receive(uint32_t min_envs, std::optional<double> timeout) {
  const Lock held = lock();
  std::span<const uint32_t> envs;
  {
    const nb::gil_scoped_release gil;
    session_.drain_calls();
    envs = session_.receive(min_envs, timeout ? now() + from_seconds(*timeout) : kNever);
  }
  if (envs.empty()) return nb::none();
  const nb::object ids = new_array(ENVRING_INT64, std::ssize(envs));
  std::ranges::copy(envs, data_of<int64_t>(ids));
  return nb::make_tuple(unpacker_.value().gymnasium_step(envs, false), ids);
}

void Handle::inherit(const nb::list& rows, const std::vector<bool>& ended,
                     const std::string& reason) {
  for (const uint32_t env : session_.all_envs()) {
    const std::string last(view_of(nb::cast<nb::bytes>(rows[env])));
    exclusively([&] { session_.recovery().inherit(env, last, ended.at(env), reason); });
  }
}

void Handle::remember(uint32_t env, const std::string& key, nb::handle request, bool shares) {
  const Lock held = lock();
  if (!session_.can_replace_workers()) return;
  if (!shares) return session_.recovery().remember(env, key, calls_.encode(request));
  session_.recovery().remember(env, key, [this, kept = nb::borrow(request)] {
    const nb::gil_scoped_acquire gil;
    return calls_.encode(kept);
  });
}

nb::object Handle::stats() {
  return codec_.decode(exclusively([&] { return session_.stats().encode(); }));
}

nb::bytes Handle::snapshot() {
  return bytes_of(exclusively([&] { return client::take_snapshot(session_); }));
}

nb::object Handle::restore(const nb::bytes& snapshot) {
  const Lock held = lock();
  exclusively([&, bytes = view_of(snapshot)] { client::restore_snapshot(session_, bytes); });
  return unpacker_.value().sb3_reset()[0];
}

nb::object Handle::get_parameters(const Slots& envs) {
  return codec_.decode(
      exclusively([&] { return Value::list(client::get_parameters(session_, envs)).encode(); }));
}

void Handle::set_parameters(const Slots& envs, const nb::list& values, bool only_check) {
  const Value each = Value::decode(codec_.encode(values));
  const auto action = only_check ? client::check_parameters : client::set_parameters;
  exclusively([&] { action(session_, envs, each.items()); });
}

void Handle::close(std::optional<double> grace_seconds) {
  if (session_.forked()) return;
  closing_ = true;
  const Lock held = lock();
  closing_ = false;
  const nb::gil_scoped_release gil;
  session_.close(grace_seconds);
}

}  // namespace envring::python
