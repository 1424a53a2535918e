#include "client/check/rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <stdexcept>
#include <vector>

namespace envring::check {
namespace {

constexpr uint32_t kEnvs = 8;
constexpr uint64_t kSeed = 100;

// For each step, an env's observation, reward and flags.
using Trace = std::vector<std::vector<double>>;

Pool open(const Subject& subject, uint32_t num_envs, uint32_t workers = 1) {
  return {subject.id,
          num_envs,
          {.kwargs = subject.kwargs,
           .backend = Backend::kNative,
           .workers = workers,
           .autoreset = AutoresetMode::kSameStep,
           .step_timeout = 20}};
}

template <class T, class... Others>
std::vector<double> observation_of(const Pool& pool, uint32_t env) {
  const Space& space = pool.observation_spaces()[0];
  if (space.type == env::type_of<T>()) {
    const std::span<const T> row = pool.observations<T>().subspan(env * space.size, space.size);
    return {row.begin(), row.end()};
  }
  if constexpr (sizeof...(Others) > 0) return observation_of<Others...>(pool, env);
  throw std::runtime_error("float16 observations cannot be checked");
}

std::vector<double> observation(const Pool& pool, uint32_t env) {
  return observation_of<float, double, int64_t, uint8_t, int8_t, int16_t, uint16_t, int32_t,
                        uint32_t, uint64_t, bool>(pool, env);
}

// Steps all envs with equal actions, and returns the trace of `env`. Every call plays the same
// actions. Real is their element type for a Box.
template <class Real = float>
Trace play(Pool& pool, int steps, uint32_t env) {
  const Space& space = pool.action_space();
  std::mt19937_64 random(kSeed);  // NOLINT(*-random-generator-seed): the actions must repeat
  Trace trace;
  std::vector<Real> reals(pool.num_envs() * space.size);
  for (int step = 0; step < steps; ++step) {
    if (space.kind == Space::Kind::kDiscrete) {
      const auto choice = static_cast<int64_t>(random() % static_cast<uint64_t>(space.high[0] + 1));
      pool.step(std::vector<int64_t>(pool.num_envs(), choice));
    } else {
      for (size_t i = 0; i < space.size; ++i) {
        // An unbounded element is drawn from a range that is 20 wide.
        const double high =
            std::isfinite(space.high[i]) ? space.high[i] : std::max(space.low[i], -10.0) + 20;
        const double low = std::isfinite(space.low[i]) ? space.low[i] : high - 20;
        reals[i] = static_cast<Real>(std::uniform_real_distribution(low, high)(random));
      }
      for (size_t i = space.size; i < reals.size(); ++i) reals[i] = reals[i - space.size];
      pool.step(reals);
    }
    std::vector<double>& row = trace.emplace_back(observation(pool, env));
    row.insert(row.end(), {pool.rewards()[env], static_cast<double>(pool.terminated()[env]),
                           static_cast<double>(pool.truncated()[env])});
  }
  return trace;
}

Trace play_fresh(const Subject& subject, uint64_t seed) {
  Pool pool = open(subject, 1);
  pool.reset(seed);
  return play(pool, subject.steps, 0);
}

void expect_equal(const Trace& a, const Trace& b, const std::string& advice) {
  // By bits, since NaN does not equal itself.
  const auto same = [](const std::vector<double>& x, const std::vector<double>& y) {
    return std::ranges::equal(std::as_bytes(std::span(x)), std::as_bytes(std::span(y)));
  };
  const auto first = std::ranges::mismatch(a, b, same).in1;
  if (first == a.end()) return;
  throw std::runtime_error("step " + std::to_string(first - a.begin() + 1) + " differs. " + advice);
}

std::string loads(const Subject& subject) {
  open(subject, kEnvs).reset(kSeed);
  return "";
}

std::string stays_in_its_spaces(const Subject& subject) {
  Pool pool = open(subject, 1);
  const Space& space = pool.observation_spaces()[0];
  pool.reset(kSeed);
  Trace trace = play<float>(pool, subject.steps, 0);
  std::ranges::move(play<double>(pool, subject.steps, 0), std::back_inserter(trace));
  for (const std::vector<double>& row : trace) {
    for (size_t i = 0; i < space.size; ++i) {
      // A float32's bounds are rounded as its values are.
      const auto fit = [&](double bound) {
        return space.type == ENVRING_FLOAT32 ? static_cast<float>(bound) : bound;
      };
      if (row[i] >= fit(space.low[i]) && row[i] <= fit(space.high[i])) continue;
      throw std::runtime_error("element " + std::to_string(i) + " of an observation is " +
                               std::to_string(row[i]) + ", outside the bounds in spec()");
    }
    if (!std::isfinite(row[space.size])) throw std::runtime_error("a reward is not finite");
  }
  return "";
}

std::string follows_its_seed(const Subject& subject) {
  expect_equal(play_fresh(subject, kSeed), play_fresh(subject, kSeed),
               "Draw random numbers only from the env's stream, and initialise every member.");
  return "";
}

std::string forgets_at_a_reset(const Subject& subject) {
  Pool pool = open(subject, 1);
  pool.reset(kSeed + 1);
  play(pool, 7, 0);
  pool.reset(kSeed);
  expect_equal(play(pool, subject.steps, 0), play_fresh(subject, kSeed),
               "reset() must set all that step() changes.");
  return "";
}

std::string ignores_its_neighbours(const Subject& subject) {
  Pool pool = open(subject, kEnvs, 4);
  pool.reset(kSeed);
  expect_equal(play(pool, subject.steps, kEnvs - 1), play_fresh(subject, kSeed + kEnvs - 1),
               "Envs step on several threads, so keep nothing in a global or a static.");
  return "";
}

std::string continues_from_a_snapshot(const Subject& subject) {
  Pool pool = open(subject, 1);
  pool.reset(kSeed);
  for (const int steps : {3, 11, subject.steps}) {
    play(pool, steps, 0);
    std::string snapshot;
    try {
      snapshot = pool.snapshot();
    } catch (const std::invalid_argument& error) {
      if (std::string_view(error.what()).find("has no save()") == std::string_view::npos) throw;
      return "it has no state() or save()";
    }
    Pool other = open(subject, 1);
    other.restore(snapshot);
    expect_equal(play(pool, subject.steps, 0), play(other, subject.steps, 0),
                 "state() must name every member that step() or reset() changes.");
  }
  return "";
}

}  // namespace

std::span<const Rule> rules() {
  static constexpr std::array kRules = {
      Rule{"It loads and resets", loads},
      Rule{"Observations are in their space, and rewards are finite", stays_in_its_spaces},
      Rule{"One seed gives one trajectory", follows_its_seed},
      Rule{"A reset forgets the last episode", forgets_at_a_reset},
      Rule{"An env does not depend on its neighbours", ignores_its_neighbours},
      Rule{"A snapshot continues exactly", continues_from_a_snapshot},
  };
  return kRules;
}

}  // namespace envring::check
