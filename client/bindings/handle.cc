#include "client/bindings/handle.h"

#include <algorithm>
#include <utility>

#include <nanobind/stl/string.h>

#include "client/bindings/rules.h"
#include "client/bindings/xla/interrupts.h"
#include "client/src/saving/env_state.h"
#include "shared/data_plane/result.h"
#include "shared/python/leaves.h"

namespace envring::python {
namespace {

using client::Session;

Nanos deadline_in(std::optional<double> seconds) {
  return seconds ? now() + from_seconds(*seconds) : kNever;
}

// Releases the GIL if the session may have to wait for a new worker.
void check_usable(Session& session) {
  if (session.is_well()) return;
  const nb::gil_scoped_release gil;
  session.check_usable();
}

}  // namespace

void check_signals() {
  const nb::gil_scoped_acquire gil;
  checked(PyErr_CheckSignals());
}

Handle::Handle(client::Grant grant, client::Settings settings, ObjectCodec codec, ObjectCodec calls)
    : codec_(std::move(codec)), calls_(std::move(calls)) {
  settings.warn = [this](const std::string& text) {
    const nb::gil_scoped_acquire gil;
    if (hooks_) hooks_.attr("warn")(text_of(text));
  };
  settings.on_tap = [this](const control::TapT& tap, Fd file, Fd reply) {
    const nb::gil_scoped_acquire gil;
    if (hooks_) hooks_.attr("on_tap")(file.release(), reply.release(), tap.env, tap.seconds);
  };
  settings.kept_calls = [this](uint32_t env) {
    const nb::gil_scoped_acquire gil;
    std::vector<std::string> requests;
    if (!hooks_) return requests;
    for (const nb::handle request : hooks_.attr("kept_calls")(env))
      requests.push_back(encode_call(request));
    return requests;
  };
  open_ = std::make_shared<Open>(std::move(grant), std::move(settings));
  open_->session.connection().on_tick = [this] { on_tick(); };
}

void Handle::on_tick() {
  if (closing_) throw Error("the pool was closed by another thread");
  xla::check_interrupt();
  const uint64_t before = turns_;
  check_signals();
  if (turns_ != before) {
    throw Error("a signal handler used the pool during this call, which has lost its result");
  }
}

std::shared_ptr<Handle::Open> Handle::opened() const {
  if (!open_) throw Error("the pool is closed");
  return open_;
}

std::unique_lock<std::recursive_mutex> Handle::lock() {
  // In a fork, the thread that held the mutex may not exist, so throw before locking.
  if (open_ && open_->session.forked()) open_->session.check_usable();
  std::unique_lock held(mutex_, std::try_to_lock);
  if (!held) {
    const nb::gil_scoped_release gil;
    held.lock();
  }
  return held;
}

Handle::Turn Handle::take_turn() {
  Turn turn{lock(), opened()};
  ++turns_;
  return turn;
}

nb::dict Handle::describe() {
  const Turn turn = take_turn();
  const control::AttachedT& pool = turn->pool();
  const control::SpacesT& spaces = *pool.shape->spaces;
  const nb::dict facts;
  facts["num_envs"] = pool.shape->num_envs;
  facts["is_native"] = turn->is_native();
  facts["has_a_memory_limit"] = pool.max_worker_memory != 0;
  facts["built_twice"] = pool.built_twice;
  facts["origin"] = bytes_of(as_text(pool.origin));
  facts["reason"] = text_of(pool.reason);
  facts["surprising"] = pool.surprising;
  facts["envs"] = pool.value.empty() ? nb::none() : codec_.decode(as_text(pool.value));
  facts["action"] = describe_leaf(*spaces.action);
  nb::list leaves;
  for (const auto& leaf : spaces.observation) leaves.append(describe_leaf(*leaf));
  facts["observation"] = leaves;
  return facts;
}

void Handle::set_hooks(nb::object hooks, bool report_episodes) {
  const Turn turn = take_turn();
  hooks_ = std::move(hooks);
  taps_ = nb::cast<nb::list>(hooks_.attr("taps"));
  turn_lock_ = nb::cast<TurnLock*>(hooks_.attr("lock"));
  turn.open->unpacker.emplace(*turn, codec_, hooks_);
  turn->settings().report_episodes = report_episodes;
}

void Handle::check() { check_usable(*take_turn()); }

void Handle::drain() { drop_pending(take_turn()); }

void Handle::drop_pending(const Turn& turn) {
  if (!turn->is_well() || turn->exchange().pending() > 0) {
    const nb::gil_scoped_release gil;
    turn->drain();
  }
  awaited_.reset();
}

bool Handle::needs_reset(uint32_t env) const {
  const Session& session = opened()->session;
  return env < session.batch().num_envs && session.needs_reset(env);
}

std::span<const uint32_t> Handle::prepare_step(const Turn& turn, const std::optional<Envs>& envs) {
  if (envs) {
    check_usable(*turn);
    const auto is_left_over = [&](uint32_t env) {
      return env < turn->batch().num_envs &&
             turn->exchange().state(env) != client::SlotState::kIdle;
    };
    if (std::ranges::any_of(*envs, is_left_over))
      exclusively([](Session& session) { session.drain_calls(); });
    turn->check_idle(*envs);
  } else {
    drop_pending(turn);
  }
  const std::span<const uint32_t> targets = envs ? *envs : turn->all_envs();
  for (size_t i = 0; turn->any_needs_reset() && i < targets.size(); ++i) {
    if (turn->needs_reset(targets[i])) hooks_.attr("raise_reset_needed")(targets[i]);
  }
  return targets;
}

void Handle::send(const Turn& turn, Op op, std::span<const uint32_t> envs) {
  turn->send(op, envs);
  if (op != Op::kStep || turn->is_all(envs)) awaited_ = op;
}

bool Handle::send_rows(nb::handle actions, const std::optional<Envs>& envs) {
  const Turn turn = take_turn();
  PyArrayObject* rows =
      as_rows(turn->action_rules(), actions, envs ? envs->size() : turn->batch().num_envs);
  if (rows == nullptr) return false;
  const std::span<const uint32_t> targets = prepare_step(turn, envs);
  turn->write_actions(type_of(PyArray_DESCR(rows)), PyArray_DATA(rows), targets);
  send(turn, Op::kStep, targets);
  return true;
}

nb::object Handle::try_step(nb::handle actions, bool views, bool by_key) {
  if (turn_lock_ == nullptr) return nb::none();
  const std::scoped_lock in_turn(*turn_lock_);
  if (!open_ || awaited_ || pending() > 0 || !taps_.empty()) return nb::none();
  const Turn turn = take_turn();
  const std::span<const uint32_t> all = turn->all_envs();
  PyArrayObject* rows = as_rows(turn->action_rules(), actions, all.size());
  if (rows == nullptr || !turn->is_well() || turn->any_needs_reset()) return nb::none();
  turn->write_actions(type_of(PyArray_DESCR(rows)), PyArray_DATA(rows), all);
  send(turn, Op::kStep, all);
  return await_results(turn, std::nullopt, views, by_key);
}

bool Handle::unattended(const std::function<bool(Open&)>& body) {
  const std::scoped_lock held(mutex_);
  if (!open_ || open_->session.forked() || !taps_.empty()) return false;
  std::shared_ptr<Open> open = open_;
  // If a signal handler has closed the handle meanwhile, this is the last owner of Python objects.
  const auto let_go = [this](std::shared_ptr<Open>* share) {
    if (open_) return;
    const nb::gil_scoped_acquire gil;
    share->reset();
  };
  const std::unique_ptr<std::shared_ptr<Open>, decltype(let_go)> at_exit(&open, let_go);
  ++turns_;
  return body(*open);
}

bool Handle::is_idle(Session& session) const {
  return !awaited_ && pending() == 0 && session.is_well() && !session.any_needs_reset();
}

bool Handle::send_unattended(const Access& write) {
  return unattended([&](Open& open) {
    if (!is_idle(open.session) || !write(open.session)) return false;
    open.session.send(Op::kStep, open.session.all_envs());
    awaited_ = Op::kStep;
    return true;
  });
}

bool Handle::receive_unattended(const Access& read) {
  return unattended([&](Open& open) {
    Session& session = open.session;
    if (awaited_ != Op::kStep || !session.finish_all()) return false;
    if (session.first_failure(session.all_envs()) || !read(session)) return false;
    awaited_.reset();
    session.forget_records();
    open.unpacker.value().trust_rows();
    return true;
  });
}

bool Handle::read_rows_unattended(const Access& read) {
  return unattended([&](Open& open) {
    return is_idle(open.session) && open.unpacker.value().rows_are_whole() && read(open.session);
  });
}

void Handle::send_each(const nb::list& actions, const std::optional<Envs>& envs) {
  const Turn turn = take_turn();
  const std::span<const uint32_t> targets = prepare_step(turn, envs);
  Batch& batch = turn->batch();
  for (size_t i = 0; i < targets.size(); ++i) {
    const nb::object action = actions[i];
    if (turn->is_native()) {
      PyArrayObject* array = as_array(action.ptr());
      if (array == nullptr || !has_shape(array, batch.actions.shape) ||
          !PyArray_ISCARRAY_RO(array)) {
        throw std::invalid_argument("an action is not a contiguous array of its space's shape");
      }
      turn->write_actions(type_of(PyArray_DESCR(array)), PyArray_DATA(array),
                          targets.subspan(i, 1));
    } else {
      batch.requests.assign(targets[i], codec_.encode(action));
      batch.action_types[targets[i]] = ENVRING_NO_TYPE;
    }
  }
  send(turn, Op::kStep, targets);
}

std::string Handle::encode_call(nb::handle request) const {
  const auto items = nb::cast<nb::tuple>(request);
  std::string encoded;
  Writer(encoded).open(Kind::kTuple, items.size());
  Writer(encoded).integer(nb::cast<int64_t>(items[0]));
  for (size_t i = 1; i < items.size(); ++i) calls_.write(encoded, items[i]);
  return encoded;
}

void Handle::write_requests(const Turn& turn, Op op, std::span<const uint32_t> envs,
                            const nb::list& requests) {
  turn->check_idle(envs);
  nb::object last;
  std::string encoded;
  for (size_t i = 0; i < envs.size(); ++i) {
    if (const nb::object request = requests[i]; !request.is(last)) {
      const uint64_t pickles = calls_.pickles();
      encoded = is_call(op) ? encode_call(request) : calls_.encode(request);
      // A pickle may hand over a descriptor, which only one worker can take.
      last = calls_.pickles() == pickles ? request : nb::object();
    }
    turn->batch().requests.assign(envs[i], encoded);
  }
}

void Handle::send_resets(Envs envs, const nb::list& requests) {
  const Turn turn = take_turn();
  drop_pending(turn);
  write_requests(turn, Op::kReset, envs, requests);
  reset_ = std::move(envs);
  send(turn, Op::kReset, reset_);
}

void Handle::write_beside_steps(const Turn& turn, Op op, const Envs& envs,
                                const nb::list& requests) {
  exclusively([](Session& session) { session.drain_calls(); });
  awaited_.reset();
  write_requests(turn, op, envs, requests);
}

void Handle::start_resets(const Envs& envs, const nb::list& requests) {
  const Turn turn = take_turn();
  write_beside_steps(turn, Op::kReset, envs, requests);
  turn->start_resets(envs);
}

nb::object Handle::reset_some(const Envs& envs, const nb::list& requests) {
  const Turn turn = take_turn();
  write_beside_steps(turn, Op::kReset, envs, requests);
  exclusively([&](Session& session) { session.run(Op::kReset, envs); });
  return turn.open->unpacker.value().results(envs, envs, false);
}

Handle::Envs Handle::stepping() const {
  Session& session = opened()->session;
  Envs envs;
  std::ranges::copy_if(session.all_envs(), std::back_inserter(envs),
                       [&](uint32_t env) { return session.is_stepping(env); });
  return envs;
}

Handle::Envs Handle::resetting() const {
  Session& session = opened()->session;
  Envs envs;
  if (session.settings().autoreset != Autoreset::kNextStep) return envs;
  std::ranges::copy_if(session.all_envs(), std::back_inserter(envs), [&](uint32_t env) {
    return session.exchange().state(env) == client::SlotState::kIdle &&
           (session.batch().status[env] & kEnded) != 0;
  });
  return envs;
}

void Handle::send_calls(const nb::list& requests, bool timed) {
  const Turn turn = take_turn();
  const Op op = timed ? Op::kTimedCall : Op::kCall;
  drop_pending(turn);
  write_requests(turn, op, turn->all_envs(), requests);
  send(turn, op, turn->all_envs());
}

bool Handle::await_all(const Turn& turn, bool calls, std::optional<double> timeout) {
  if (!awaited_ || is_call(*awaited_) != calls) {
    check_usable(*turn);
    throw Error("there are no results to wait for: another call has dropped them");
  }
  const nb::gil_scoped_release gil;
  return turn->finish_all(deadline_in(timeout));
}

nb::object Handle::receive_all(std::optional<double> timeout, bool views) {
  return await_results(take_turn(), timeout, views, false);
}

nb::object Handle::await_results(const Turn& turn, std::optional<double> timeout, bool views,
                                 bool by_key) {
  turn.open->unpacker.value().prepare(views);
  if (!await_all(turn, false, timeout)) return nb::none();
  const bool stepped = std::exchange(awaited_, std::nullopt) == Op::kStep;
  return turn.open->unpacker.value().results(turn->all_envs(), stepped ? turn->all_envs() : reset_,
                                             views, by_key && stepped);
}

nb::object Handle::replies(std::optional<double> timeout) {
  const Turn turn = take_turn();
  if (!await_all(turn, true, timeout)) return nb::none();
  awaited_.reset();
  return read_replies(turn, turn->all_envs());
}

nb::object Handle::receive(uint32_t min_envs, std::optional<double> timeout) {
  const Turn turn = take_turn();
  const std::span<const uint32_t> envs = [&] {
    const nb::gil_scoped_release gil;
    return turn->receive(min_envs, deadline_in(timeout));
  }();
  return envs.empty() ? nb::none() : turn.open->unpacker.value().results(envs, envs, false);
}

nb::list Handle::read_replies(const Turn& turn, std::span<const uint32_t> slots) {
  turn->check_results(slots);
  nb::list replies;
  for (const uint32_t slot : slots) {
    for_each_part(turn->record(slot), [&](Part part, std::string_view value, std::string_view) {
      if (part == Part::kReply) replies.append(codec_.decode(value));
      if (part == Part::kWarning) turn->settings().warn(std::string(Reader(value).next().data));
    });
  }
  turn->forget_records();
  if (replies.size() != slots.size()) throw ProtocolError("a worker did not answer a call");
  return replies;
}

nb::list Handle::call(const Envs& envs, const nb::list& requests, bool timed) {
  const Turn turn = take_turn();
  const Op op = timed ? Op::kTimedCall : Op::kCall;
  write_beside_steps(turn, op, envs, requests);
  exclusively([&](Session& session) { session.run(op, envs); });
  return read_replies(turn, envs);
}

void Handle::inherit(const nb::list& rows, const std::vector<bool>& ended,
                     const std::string& reason) {
  const Turn turn = take_turn();
  for (const uint32_t env : turn->all_envs()) {
    turn->lost_episodes().inherit(env, view_of(nb::cast<nb::bytes>(rows[env])), ended.at(env),
                                  reason);
  }
}

nb::bytes Handle::read_changes(uint32_t env) {
  const Turn turn = take_turn();
  turn->check_idle({&env, 1});
  return bytes_of(turn->batch().read_changes(env));
}

void Handle::write_changes(uint32_t env, const nb::bytes& record) {
  const Turn turn = take_turn();
  turn->check_idle({&env, 1});
  turn->batch().write_changes(env, view_of(record));
}

nb::object Handle::stats() {
  const Turn turn{lock(), opened()};  // not take_turn(): an interrupted call keeps its result
  const Value stats = [&] {
    const nb::gil_scoped_release gil;
    return turn->stats();
  }();
  return codec_.decode(stats.encode());
}

nb::object Handle::save(bool only_to_undo) {
  return codec_.decode(exclusively(
      [&](Session& session) { return client::save_envs(session, only_to_undo).encode(); }));
}

nb::bytes Handle::snapshot() { return bytes_of(exclusively(client::take_snapshot)); }

nb::object Handle::load(nb::dict content) {
  const Turn turn = take_turn();
  const Value value = [&] {
    const std::string encoded = codec_.encode(content);
    content.clear();
    return Value::decode(encoded);
  }();
  exclusively([&](Session& session) { client::load_envs(session, value); });
  return turn.open->unpacker.value().results(turn->all_envs(), turn->all_envs(), false);
}

nb::object Handle::get_parameters(const Envs& envs) {
  return codec_.decode(exclusively([&](Session& session) {
    return Value::list(client::get_parameters(session, envs)).encode();
  }));
}

void Handle::check_parameters(const Envs& envs, const nb::list& values) {
  const Value each = Value::decode(codec_.encode(values));
  exclusively([&](Session& session) { client::check_parameters(session, envs, each.items()); });
}

void Handle::set_parameters(const Envs& envs, const nb::list& values) {
  const Value each = Value::decode(codec_.encode(values));
  exclusively([&](Session& session) { client::set_parameters(session, envs, each.items()); });
}

bool Handle::close(std::optional<double> step_seconds, std::optional<double> seconds) {
  if (!open_ || open_->session.forked()) return true;
  closing_ = true;
  const auto held = lock();
  closing_ = false;
  const std::shared_ptr<Open> open = std::move(open_);
  const auto as_limit = [](std::optional<double> time) {
    return time ? std::optional(from_seconds(*time)) : std::nullopt;
  };
  const nb::gil_scoped_release gil;
  return !open || open->session.close(as_limit(step_seconds), as_limit(seconds));
}

}  // namespace envring::python
