#include "server/worker/python/threaded_envs.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "server/worker/python/gil.h"
#include "shared/values/calls.h"

namespace envring::worker {
namespace {

using control::Call;

constexpr uint16_t kLongestWait = 4095;
constexpr uint64_t kStepsThatRepayALoan = 1000;
constexpr size_t kLentStepsInOneAtHome = 16;

bool is_real(uint8_t type) { return type == ENVRING_FLOAT32 || type == ENVRING_FLOAT64; }

bool is_plain_number(const Value& value) {
  return value.kind() == Kind::kScalar &&
         (value.type() == Value::integer(0).type() || value.type() == Value::real(0).type());
}

// Whether a native env resets as the Python env would, given (seed, options, ...).
bool is_usual_reset(const Value& request) {
  const Value& seed = request.at(0);
  const bool is_words = seed.kind() == Kind::kArray && seed.type() == ENVRING_UINT32;
  const bool is_integer = is_plain_number(seed) && seed.type() == Value::integer(0).type();
  if (!seed.is_none() && !is_words && !(is_integer && seed.number() >= 0)) return false;
  if (request.items().size() > 3 && !request.at(3).is_none()) return false;
  const Value& options = request.at(1);
  if (options.kind() != Kind::kDict) return options.is_none();
  for (size_t i = 0; i + 1 < options.items().size(); i += 2) {
    if (options.at(i).kind() != Kind::kText || !is_plain_number(options.at(i + 1))) return false;
  }
  return true;
}

// Whether the answer is the same in every state. `reader` is past the call's number.
bool is_about_no_state(Call call, Reader reader) {
  if (call == Call::IsWrapped || call == Call::CheckSpaces || call == Call::Explain ||
      call == Call::FindSharedData || call == Call::History) {
    return true;
  }
  if (call != Call::GetAttr && call != Call::GetGivenAttr && call != Call::Invoke) return false;
  constexpr std::array<std::string_view, 5> kConstant = {
      "action_space", "metadata", "observation_space", "render_mode", "spec"};
  return std::ranges::count(kConstant, reader.next().data) != 0;
}

// Whether an env with no objects can do without them for this call.
bool is_native_call(Call call, Reader reader) {
  if (call != Call::Load) {
    return call == Call::Save || call == Call::Parameters || call == Call::CheckParameters ||
           call == Call::ScheduleParameters;
  }
  const Value saved = Value::read(reader);
  return std::ranges::all_of(
      std::array{"edits", "leaves", "physics", "pickle", "spare", "unsaved", "wrappers"},
      [&](const char* key) { return saved.get(key).is_none(); });
}

}  // namespace

void ThreadedEnvs::Wait::lengthen() {
  length = static_cast<uint16_t>(std::min<int>((2 * length) + 1, kLongestWait));
}

ThreadedEnvs::~ThreadedEnvs() { python_.set_waiting(false); }

Message ThreadedEnvs::build(const control::BuildT& request) {
  Message answer = python_.build(request);
  const control::BuiltT* built = answer.body.AsBuilt();
  if (built == nullptr || !built->threads || threads_) return answer;
  threads_ = python_.host().attr("threads");
  control::BuildT all;
  all.end = request.num_envs;
  all.recipe = as_bytes(python_.codec().encode(threads_.attr("recipe")));
  Message native = native_.build(all);
  return native.body.AsBuilt() != nullptr ? std::move(answer) : std::move(native);
}

void ThreadedEnvs::bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) {
  batch_ = batch;
  python_.bind(batch, shape);
  native_.bind(batch, shape);
  places_.assign(batch->num_envs, python_.has_objects(0) ? kHome : kLentBeforeItsFirstReset);
  at_home_ = std::ranges::count(places_, kHome);
  frees_the_gil_ = nb::cast<bool>(threads_.attr("frees_the_gil"));
  waits_.resize(batch->num_envs);
  if (const control::LeafT& space = *shape.spaces->action;
      space.kind == control::SpaceKind::Discrete) {
    choices_ = static_cast<uint64_t>(space.high.at(0)) + 1;
  }
  if (const nb::object monitors = threads_.attr("monitors"); !monitors.is_none()) {
    monitors_.emplace(monitors, python_, *batch);
    native_.on_episode_end = [this](uint32_t env) {
      monitors_->end_episode(env, native_.episode(env));
    };
  }
  python_.set_waiting(true);  // from now on, a lane takes the GIL only when it needs it
}

bool ThreadedEnvs::needs_main_thread() const {
  // Where most of the work holds the GIL, lanes that take turns with it are slower than one.
  const size_t work_at_home = at_home_.load(std::memory_order_relaxed) * kLentStepsInOneAtHome;
  return needs_main_thread_.load(std::memory_order_relaxed) ||
         (!frees_the_gil_ && work_at_home > places_.size());
}

void ThreadedEnvs::move(uint32_t env, Place place) {
  places_[env] = place;
  place == kHome ? at_home_.fetch_add(1, std::memory_order_relaxed)
                 : at_home_.fetch_sub(1, std::memory_order_relaxed);
}

void ThreadedEnvs::on_idle() {
  const Gil gil;
  python_.on_idle();
}

// With no branch in its loops, so that they are vectorised.
bool ThreadedEnvs::can_all_step_natively(const Entry& range) const {
  const uint8_t* const types = batch_->action_types;
  const uint8_t* const status = batch_->status;
  const Place* const places = places_.data();
  const uint8_t type = types[range.begin];
  uint8_t unusual = 0;
  for (size_t env = range.begin, end = range.end(); env < end; ++env)
    unusual |= places[env] | status[env] | (types[env] ^ type);
  if (unusual != 0 || choices_ == 0) return unusual == 0 && is_real(type);
  uint64_t outside = 0;
  const uint64_t last = choices_ - 1;
  for (const uint64_t choice :
       std::span(reinterpret_cast<const uint64_t*>(batch_->actions.row(range.begin)), range.count))
    outside |= choice | (last - choice);
  return type == ENVRING_INT64 && outside >> 63 == 0;
}

Value ThreadedEnvs::native_action(uint32_t env) const {
  const Column& column = batch_->actions;
  Item action{.kind = Kind::kArray,
              .type = batch_->action_types[env],
              .count = column.elements,
              .dims = {}};
  std::string buffer;
  if (action.type == ENVRING_NO_TYPE) {
    action = Reader(batch_->requests.read(env, buffer)).next();
    const bool is_numeric = action.kind == Kind::kScalar || action.kind == Kind::kArray;
    if (!is_numeric || !std::ranges::equal(action.shape(), column.shape)) return {};
  } else {
    action.data = {column.row(env), column.elements * size_of_type(action.type)};
  }
  const uint8_t type = without_plain(action.type);
  if (choices_ == 0)
    return is_real(type) ? Value::array(type, column.elements, action.data.data()) : Value();
  // An unsigned choice would wrap around in an env that subtracts from it.
  if (type < ENVRING_INT8 || type > ENVRING_INT64) return {};
  const double choice = action.number();
  return choice >= 0 && choice < static_cast<double>(choices_)
             ? Value::integer(static_cast<int64_t>(choice))
             : Value();
}

void ThreadedEnvs::step(const Entry& range) {
  if (can_all_step_natively(range)) return step_natively(range);
  Entry one = range;
  one.count = 1;
  for (; one.begin < range.end(); ++one.begin) {
    const uint32_t env = one.begin;
    Wait& wait = waits_[env];
    const bool may_be_lent = places_[env] == kLent || (places_[env] == kHome && wait.left == 0);
    const Value action = may_be_lent && batch_->status[env] == 0 ? native_action(env) : Value();
    if (!action.is_none() && (places_[env] == kLent || try_to_lend(env))) {
      std::ranges::copy(action.data(), batch_->actions.row(env));
      batch_->action_types[env] = without_plain(action.type());
      step_natively(one);
    } else if ((batch_->status[env] & kFailed) == 0) {
      const Gil gil;
      if (places_[env] == kHome || bring_home(env, "step()")) python_.step(one);
      if (wait.left > 0) --wait.left;
    }
  }
}

void ThreadedEnvs::step_natively(const Entry& range) {
  native_.step(range);
  const Column& observations = batch_->observations[0];
  if (!observations.shape.empty() || range.autoreset != Autoreset::kSameStep) return;
  // Gymnasium's envs give a Discrete observation as an int, which a final row would not say.
  for (uint32_t env = range.begin; env < range.end(); ++env) {
    if ((batch_->terminated[env] | batch_->truncated[env]) == 0) continue;
    std::string& bytes = PluginHost::scratch();
    Writer writer(bytes);
    writer.part(Part::kFinalObject);
    writer.scalar(observations.type | ENVRING_PLAIN, observations.row(env));
    batch_->results.append(env, bytes);
  }
}

void ThreadedEnvs::reset(uint32_t env, std::string_view request) {
  if (places_[env] == kLent && request.empty()) return native_.reset(env, request);
  const Value given = request.empty() ? Value::tuple({Value(), Value()}) : Value::decode(request);
  if (places_[env] == kHome || brings_an_env(request) || !is_usual_reset(given)) {
    const Gil gil;
    if (places_[env] == kHome || bring_home(env, "reset()")) python_.reset(env, request);
    return;
  }
  // An env that has no stream yet gets a seed from entropy, which `np_random_seed` then shows.
  const bool draws_a_seed = places_[env] == kLentBeforeItsFirstReset && given.at(0).is_none();
  const Value seed = draws_a_seed
                         ? Value::integer(static_cast<int64_t>(Random::unseeded().bits() >> 1))
                         : given.at(0);
  native_.reset(env, Value::tuple({seed, given.at(1)}).encode());
  if ((batch_->status[env] & kFailed) == 0) places_[env] = kLent;
}

void ThreadedEnvs::call(uint32_t env, std::string_view request) {
  Reader reader(request);
  Call call = Call::Render;
  try {
    call = read_call(reader);
  } catch (const std::invalid_argument&) {
    return native_.call(env, request);  // which refuses it
  }
  if (!python_.has_objects(env) && is_native_call(call, reader)) {
    native_.call(env, request);
    if (call == Call::Load && (batch_->status[env] & kFailed) == 0) places_[env] = kLent;
    return;
  }
  const Gil gil;
  if (is_about_no_state(call, reader)) return python_.call(env, request);
  if (places_[env] != kHome && !bring_home(env, "a call")) return;
  waits_[env].left = waits_[env].length;
  python_.call(env, request);
  needs_main_thread_.store(nb::cast<bool>(threads_.attr("needs_main_thread")),
                           std::memory_order_relaxed);
}

bool ThreadedEnvs::try_to_lend(uint32_t env) {
  const Gil gil;
  Value loan;
  python_.guarded(env, "step()", [&] {
    const Episode& episode = python_.episode(env);
    loan = Value::decode(python_.codec().encode(
        threads_.attr("lend")(env, episode.steps, episode.total, episode.lost)));
  });
  if (!loan.is_none()) native_.borrow(env, loan);
  if (loan.is_none() || (batch_->status[env] & kFailed) != 0) {
    waits_[env].lengthen();
    waits_[env].left = waits_[env].length;
    return false;
  }
  if (monitors_) monitors_->set(env, loan.get("monitor"));
  move(env, kLent);
  return true;
}

bool ThreadedEnvs::bring_home(uint32_t env, const char* what) {
  Value returned = native_.give_back(env);
  const bool is_home = (batch_->status[env] & kFailed) == 0 && python_.guarded(env, what, [&] {
    returned.set("episodes", Value::bytes(monitors_ ? monitors_->episodes_of(env) : ""));
    python_.set_objects(env,
                        threads_.attr("take_back")(env, python_.codec().decode(returned.encode())));
  });
  if (!is_home) return false;
  if (monitors_) monitors_->forget_episodes(env);
  python_.episode(env) = native_.episode(env);
  move(env, kHome);
  Wait& wait = waits_[env];
  if (native_.steps_since_borrowed(env) >= kStepsThatRepayALoan) wait.length = 0;
  wait.lengthen();
  wait.left = wait.length;
  return true;
}

}  // namespace envring::worker
