// Augmented random search (Mania, Guy and Recht, 2018) with a linear policy.
//
//   ars [ENV [ITERATIONS]]
//
// Prints a CSV line for each iteration. Iteration 0 is a policy of random actions.
#include <envring/pool.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace {

using Vector = std::vector<double>;

constexpr size_t kDirections = 16;  // each is tried in both senses, so by two envs
constexpr size_t kBest = 4;
constexpr double kNoise = 0.03;
constexpr double kStepSize = 0.02;

double mean(const Vector& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// Scales observations by the mean and the deviation of all that earlier iterations saw.
class Normaliser {
 public:
  explicit Normaliser(size_t size) : sums_(size), squares_(size), means_(size), scales_(size, 1) {}

  Vector see(std::span<const double> observation) {
    Vector scaled(observation.size());
    ++count_;
    for (size_t i = 0; i < scaled.size(); ++i) {
      sums_[i] += observation[i];
      squares_[i] += observation[i] * observation[i];
      scaled[i] = (observation[i] - means_[i]) * scales_[i];
    }
    return scaled;
  }

  void update() {
    for (size_t i = 0; i < sums_.size(); ++i) {
      means_[i] = sums_[i] / count_;
      const double variance = (squares_[i] / count_) - (means_[i] * means_[i]);
      scales_[i] = variance > 1e-12 ? 1 / std::sqrt(variance) : 0;
    }
  }

 private:
  double count_ = 0;
  Vector sums_, squares_, means_, scales_;
};

class Search {
 public:
  explicit Search(const std::string& id)
      : pool_(id, 2 * kDirections),
        inputs_(pool_.observation_spaces()[0].size),
        outputs_(pool_.action_space().size),
        weights_(inputs_ * outputs_),
        normaliser_(inputs_) {}

  double try_random_actions() {
    std::uniform_real_distribution<double> any(-1, 1);
    return mean(play([&](size_t, const Vector&, size_t) { return any(random_); }));
  }

  // Returns the mean return of the perturbed policies.
  double improve() {
    normaliser_.update();
    std::normal_distribution<double> normal;
    std::vector<Vector> directions(kDirections, Vector(weights_.size()));
    for (Vector& direction : directions)
      std::ranges::generate(direction, [&] { return normal(random_); });

    const Vector returns = play([&](size_t env, const Vector& input, size_t output) {
      const double noise = env % 2 == 0 ? kNoise : -kNoise;
      double action = 0;
      for (size_t i = 0, w = output * inputs_; i < inputs_; ++i, ++w) {
        action += (weights_[w] + noise * directions[env / 2][w]) * input[i];
      }
      return action;
    });
    follow_the_best(directions, returns);
    return mean(returns);
  }

  size_t steps() const { return steps_; }

 private:
  // One episode of each env. policy(env, input, output) gives an element of its action.
  template <class Policy>
  Vector play(const Policy& policy) {
    const envring::Space& space = pool_.action_space();
    Vector returns(pool_.num_envs());
    std::vector<uint32_t> running(pool_.num_envs());
    std::iota(running.begin(), running.end(), 0);
    // Both senses of a direction start alike, so that luck cancels.
    const uint64_t seed = random_() >> 1;
    for (const uint32_t env : running) pool_.reset_env(env, seed + (env / 2));

    for (Vector actions; !running.empty(); actions.clear()) {
      for (const uint32_t env : running) {
        const Vector input =
            normaliser_.see(pool_.observations<double>().subspan(env * inputs_, inputs_));
        for (size_t i = 0; i < outputs_; ++i) {
          actions.push_back(std::clamp(policy(env, input, i), space.low[i], space.high[i]));
        }
      }
      pool_.send(actions, running);
      steps_ += running.size();
      for (const uint32_t env : pool_.recv(running.size())) returns[env] += pool_.rewards()[env];
      std::erase_if(
          running, [&](uint32_t env) { return pool_.terminated()[env] || pool_.truncated()[env]; });
    }
    return returns;
  }

  void follow_the_best(const std::vector<Vector>& directions, const Vector& returns) {
    std::vector<size_t> best(kDirections);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::sort(best, std::greater(),
                      [&](size_t d) { return std::max(returns[2 * d], returns[(2 * d) + 1]); });
    best.resize(kBest);

    Vector used;
    for (const size_t d : best) used.insert(used.end(), {returns[2 * d], returns[(2 * d) + 1]});
    const double centre = mean(used);
    for (double& value : used) value = (value - centre) * (value - centre);
    const double scale = kStepSize / (kBest * (std::sqrt(mean(used)) + 1e-9));
    for (const size_t d : best) {
      const double gain = returns[2 * d] - returns[(2 * d) + 1];
      for (size_t w = 0; w < weights_.size(); ++w) weights_[w] += scale * gain * directions[d][w];
    }
  }

  envring::Pool pool_;
  size_t inputs_, outputs_;
  Vector weights_;
  Normaliser normaliser_;
  std::mt19937_64 random_{0};  // NOLINT(*-random-generator-seed): a run should repeat
  size_t steps_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    Search search(argc > 1 ? argv[1] : "HalfCheetah-v5");
    const int iterations = argc > 2 ? std::stoi(argv[2]) : 150;
    std::puts("iteration,steps,mean_return");
    for (int i = 0; i <= iterations; ++i) {
      const double score = i == 0 ? search.try_random_actions() : search.improve();
      std::printf("%d,%zu,%.1f\n", i, search.steps(), score);
      std::fflush(stdout);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ars: %s\n", error.what());
    return 1;
  }
  return 0;
}
