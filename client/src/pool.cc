#include "envring/pool.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>

#include "client/src/control/launch.h"
#include "client/src/saving/env_state.h"
#include "client/src/saving/snapshot.h"
#include "client/src/session/session.h"
#include "shared/data_plane/result.h"

namespace envring {
namespace {

std::vector<double> bounds(const std::vector<double>& given, size_t size, double unbounded) {
  if (given.size() == size) return given;
  std::vector<double> repeated(size, given.empty() ? unbounded : given[0]);
  return repeated;
}

Space space_of(const control::LeafT& leaf, const Column& column) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return {leaf.name,
          static_cast<Space::Kind>(leaf.kind),
          column.type,
          {column.shape.begin(), column.shape.end()},
          column.elements,
          bounds(leaf.low, column.elements, -kInfinity),
          bounds(leaf.high, column.elements, kInfinity)};
}

void warn(const std::string& text) { std::fprintf(stderr, "envring: %s\n", text.c_str()); }

client::Settings settings_of(const Options& options) {
  if (!(options.step_timeout >= 0))
    throw std::invalid_argument("step_timeout must not be negative");
  return {.autoreset = static_cast<Autoreset>(options.autoreset),
          .step_timeout = from_seconds(options.step_timeout),
          .restart = options.on_failure == OnFailure::kRestart,
          .warn = warn};
}

// Seeds travel as int64, or as 32-bit words from 2^63 on.
Value seed_value(uint64_t seed, uint32_t offset) {
  const uint64_t sum = seed + offset;
  if (sum >= seed && sum >> 63 == 0) return Value::integer(static_cast<int64_t>(sum));
  const std::array<uint32_t, 3> words = {static_cast<uint32_t>(sum),
                                         static_cast<uint32_t>(sum >> 32), sum < seed};
  return Value::array(ENVRING_UINT32, words.size(), words.data());
}

}  // namespace

struct Pool::Impl {
  Impl(client::Grant grant, client::Settings settings)
      : session(std::move(grant), std::move(settings)) {
    const control::SpacesT& spaces = *session.pool().shape->spaces;
    size_t bytes = 0;
    for (size_t i = 0; i < spaces.observation.size(); ++i) {
      observation_spaces.push_back(space_of(*spaces.observation[i], batch.observations[i]));
      bytes = std::max<size_t>(bytes, batch.observations[i].stride);
    }
    action_space = space_of(*spaces.action, batch.actions);
    final_row.resize((bytes + 7) / 8);
  }

  void write_reset(uint32_t env, std::optional<uint64_t> seed, uint32_t offset) const {
    batch.requests.assign(env,
                          seed ? Value::tuple({seed_value(*seed, offset), Value()}).encode() : "");
  }

  void write_actions(Elements actions, std::span<const uint32_t> envs) {
    if (batch.actions.type == ENVRING_NO_TYPE)
      throw Error("this pool's action space has no rows; step it from Python");
    if (actions.count != envs.size() * batch.actions.elements) {
      throw std::invalid_argument("expected " + std::to_string(envs.size()) + " actions of " +
                                  std::to_string(batch.actions.elements) +
                                  " elements each, and got " + std::to_string(actions.count) +
                                  " elements in all");
    }
    for (size_t i = 0; session.any_needs_reset() && i < envs.size(); ++i) {
      if (session.needs_reset(envs[i]))
        throw Error("env " + std::to_string(envs[i]) + " needs a reset() before it can step");
    }
    session.write_actions(actions.type, actions.data, envs);
  }

  // Throws for an env that failed, or whose observation has the wrong shape, and shows warnings.
  void check(std::span<const uint32_t> envs) {
    session.check_results(envs);
    for (const uint32_t env : envs) {
      if (batch.results.empty(env)) continue;
      for_each_part(session.record(env), [&](Part part, std::string_view values, std::string_view) {
        if (part == Part::kWarning) warn(std::string(Reader(values).next().data));
        if (part == Part::kLeaf) check_leaf(env, Reader(values));
      });
    }
  }

  void check_leaf(uint32_t env, Reader reader) const {
    const auto index = static_cast<size_t>(reader.next().number());
    if (index >= batch.observations.size() || batch.observations[index].type == ENVRING_NO_TYPE)
      return;
    const Item item = reader.next();
    if (item.count != batch.observations[index].elements && item.kind == Kind::kArray) {
      throw Error("the observation of env " + std::to_string(env) +
                  " does not have its space's shape");
    }
  }

  const Column& column(size_t leaf, uint32_t type) const {
    if (leaf >= batch.observations.size() || batch.observations[leaf].type != type) {
      throw std::invalid_argument(
          "observation leaf " + std::to_string(leaf) +
          " does not exist or has another element type; see observation_spaces()");
    }
    return batch.observations[leaf];
  }

  std::string_view record(uint32_t env) {
    session.check_idle({&env, 1});
    return session.record(env);
  }

  client::Session session;
  Batch& batch = session.batch();
  std::vector<Space> observation_spaces;
  Space action_space;
  std::vector<uint64_t> final_row;
};

Pool::Pool(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Pool::Pool(const std::string& id, uint32_t num_envs, const Options& options) {
  client::Settings settings = settings_of(options);
  impl_ = std::make_unique<Impl>(client::launch(id, num_envs, options), std::move(settings));
}

Pool Pool::attach(const std::string& name, const Options& options) {
  client::Settings settings = settings_of(options);
  return Pool(std::make_unique<Impl>(client::attach(name, ""), std::move(settings)));
}

Pool::Pool(Pool&& other) noexcept = default;
Pool& Pool::operator=(Pool&& other) noexcept = default;
Pool::~Pool() = default;
void Pool::close() {
  if (const std::unique_ptr<Impl> impl = std::move(impl_)) impl->session.close();
}

Pool::Impl& Pool::open() const {
  if (!impl_) throw Error("the pool is closed");
  return *impl_;
}

uint32_t Pool::num_envs() const { return open().batch.num_envs; }
Backend Pool::backend() const {
  return open().session.pool().reason.empty() ? Backend::kNative : Backend::kPython;
}
const std::vector<Space>& Pool::observation_spaces() const { return open().observation_spaces; }
const Space& Pool::action_space() const { return open().action_space; }
std::span<const double> Pool::rewards() const { return {open().batch.rewards, num_envs()}; }
std::span<const uint8_t> Pool::terminated() const { return {open().batch.terminated, num_envs()}; }
std::span<const uint8_t> Pool::truncated() const { return {open().batch.truncated, num_envs()}; }

void Pool::reset(std::optional<uint64_t> seed) {
  Impl& pool = open();
  pool.session.drain();
  for (const uint32_t env : pool.session.all_envs()) pool.write_reset(env, seed, env);
  pool.session.send(Op::kReset, pool.session.all_envs());
  pool.session.finish_all();
  pool.check(pool.session.all_envs());
}

void Pool::reset_env(uint32_t env, std::optional<uint64_t> seed) {
  Impl& pool = open();
  pool.session.check_usable();
  pool.session.check_idle({&env, 1});
  pool.write_reset(env, seed, 0);
  pool.session.run(Op::kReset, {&env, 1});
  pool.check({&env, 1});
}

void Pool::step(Elements actions) {
  Impl& pool = open();
  pool.session.drain();
  pool.write_actions(actions, pool.session.all_envs());
  pool.session.send(Op::kStep, pool.session.all_envs());
  pool.session.finish_all();
  pool.check(pool.session.all_envs());
}

void Pool::send(Elements actions, std::span<const uint32_t> envs) {
  Impl& pool = open();
  pool.session.check_usable();
  if (envs.empty() && actions.count == 0) return;
  pool.session.check_idle(envs);
  pool.write_actions(actions, envs);
  pool.session.send(Op::kStep, envs);
}

std::span<const uint32_t> Pool::recv(uint32_t min_envs) {
  Impl& pool = open();
  const std::span<const uint32_t> envs = pool.session.receive(min_envs);
  pool.check(envs);
  return envs;
}

Pool::Elements Pool::rows(size_t leaf, uint32_t type) const {
  const Column& column = open().column(leaf, type);
  return {type, column.data, column.elements * num_envs()};
}

Pool::Elements Pool::final_row(uint32_t env, size_t leaf, uint32_t type) {
  Impl& pool = open();
  const Column& column = pool.column(leaf, type);
  const std::string_view part = find_part(pool.record(env), Part::kFinalRows);
  if (part.empty()) return {type, nullptr, 0};
  size_t offset = 0;
  for (size_t i = 0; i < leaf; ++i) offset += pool.batch.observations[i].stride;
  // Copied, because a record is not aligned.
  Reader(part).next().data.copy(reinterpret_cast<char*>(pool.final_row.data()), column.stride,
                                offset);
  return {type, pool.final_row.data(), column.elements};
}

std::optional<double> Pool::info(uint32_t env, std::string_view key, size_t element) {
  std::optional<double> found;
  for_each_part(open().record(env), [&](Part part, std::string_view values, std::string_view) {
    Reader reader(values);
    if (part != Part::kInfoItem || found || reader.next().data != key) return;
    const Item item = reader.next();
    if (item.type != ENVRING_NO_TYPE && item.type != ENVRING_FLOAT16 && element < item.count)
      found = item.number(element);
  });
  return found;
}

std::string Pool::snapshot() { return client::take_snapshot(open().session); }
void Pool::restore(std::string_view snapshot) { restore(snapshot, false); }
void Pool::restore(std::string_view snapshot, bool allow_pickle) {
  client::load_envs(open().session, client::open_snapshot(snapshot, allow_pickle));
}

Parameters Pool::get_parameters(uint32_t env) {
  const Value dict = client::get_parameters(open().session, {&env, 1}).at(0);
  Parameters values;
  for (size_t i = 0; i < dict.items().size(); i += 2) {
    std::vector<double>& numbers = values[dict.at(i).data()];
    const Value& given = dict.at(i + 1);
    while (numbers.size() < given.element_count()) numbers.push_back(given.number(numbers.size()));
  }
  return values;
}

void Pool::set_parameters(uint32_t env, const Parameters& values) {
  Value dict = Value::dict();
  for (const auto& [name, numbers] : values) {
    dict.set(name, Value::array(ENVRING_FLOAT64, numbers.size(), numbers.data()));
  }
  client::set_parameters(open().session, {&env, 1}, {dict});
}

}  // namespace envring
