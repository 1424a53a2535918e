// Table-v0: an env that is all in a table of transitions, as FrozenLake, CliffWalking and Taxi are.
//
// Only a Python worker builds it, from the Python env's own table. Its kwargs, from
// envring._envs.families.toy_text.family:
//   table              a digest of the arrays, which tells one env from another
//   table.starts       the chance of each state after a reset
//   table.ends         for each state and action, how many ways there are up to its last
//   table.ways         a row for each way that an action can turn out, with the columns of Way
//   table.masks        for Taxi, which actions are of use in each state
#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "envs/built_in.h"

namespace envring::envs {
namespace {

struct Way {
  double chance, next, reward, terminates, reward_is_integer;
};

template <class T>
std::vector<T> array_of(env::Fields kwargs, const char* name, uint32_t type) {
  const envring_field* field = kwargs.find(name);
  if (field == nullptr) return {};
  if (field->type != type) throw std::invalid_argument(std::string(name) + " has another type");
  const auto* first = static_cast<const T*>(field->data);
  return {first, first + (field->count * (type == ENVRING_INT8 ? 1 : 8) / sizeof(T))};
}

struct Transitions {
  explicit Transitions(env::Fields kwargs)
      : starts(array_of<double>(kwargs, "table.starts", ENVRING_FLOAT64)),
        ends(array_of<int64_t>(kwargs, "table.ends", ENVRING_INT64)),
        ways(array_of<Way>(kwargs, "table.ways", ENVRING_FLOAT64)),
        masks(array_of<int8_t>(kwargs, "table.masks", ENVRING_INT8)),
        actions(starts.empty() ? 0 : ends.size() / starts.size()) {
    ends.insert(ends.begin(), 0);
    const auto leads_somewhere = [&](const Way& way) {
      return way.next >= 0 && way.next < static_cast<double>(starts.size());
    };
    if (actions == 0 || std::ranges::adjacent_find(ends, std::greater_equal()) != ends.end() ||
        ends.back() != std::ssize(ways) || !std::ranges::all_of(ways, leads_somewhere) ||
        (!masks.empty() && masks.size() != ends.size() - 1)) {
      throw std::invalid_argument("this env needs the table of a Python env");
    }
    // Take running maxima of the running sums, so that they are sorted. The first sum that passes a
    // number is also the first maximum that does.
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::partial_sum(starts.begin(), starts.end(), starts.begin(),
                     [](double a, double b) { return std::max(a, b); });
  }

  // Envs with one digest share one table.
  static std::shared_ptr<const Transitions> of(env::Fields kwargs) {
    static std::mutex mutex;
    static std::map<std::string, std::weak_ptr<const Transitions>> known;
    const std::scoped_lock lock(mutex);
    std::weak_ptr<const Transitions>& entry = known[std::string(kwargs.text("table", ""))];
    std::shared_ptr<const Transitions> table = entry.lock();
    if (!table) entry = table = std::make_shared<const Transitions>(kwargs);
    return table;
  }

  std::vector<double> starts;  // running sums of the start states' chances
  std::vector<int64_t> ends;
  std::vector<Way> ways;
  std::vector<int8_t> masks;
  size_t actions;
};

class Table {
 public:
  explicit Table(env::Fields kwargs) : table_(Transitions::of(kwargs)) {}

  env::Spec spec() const {
    return {env::Space::discrete(table_->starts.size()), env::Space::discrete(table_->actions)};
  }

  void reset(env::Io& io, env::Fields /*options*/) {
    const std::vector<double>& sums = table_->starts;
    const auto start = std::ranges::upper_bound(sums, io.uniform(0, 1));
    state_ = start == sums.end() ? 0 : start - sums.begin();
    last_action_ = -1;
    ++episodes_;
    table_->masks.empty() ? io.info("prob", int64_t{1}, true) : io.info("prob", 1.0, true);
    observe(io);
  }

  void step(env::Io& io) {
    last_action_ = io.choice();
    const int64_t* ends = &table_->ends[(state_ * table_->actions) + last_action_];
    const Way* way = &table_->ways[ends[0]];
    const double drawn = io.uniform(0, 1);
    double sum = 0;
    for (const Way& one : std::span(way, ends[1] - ends[0])) {
      sum += one.chance;
      if (sum > drawn) {
        way = &one;
        break;
      }
    }
    state_ = static_cast<int64_t>(way->next);
    io.info("prob", way->chance, true);
    observe(io);
    io.set_reward_type(way->reward_is_integer != 0 ? ENVRING_INT64 : ENVRING_FLOAT64);
    io.finish(way->reward, way->terminates != 0);
  }

  void state(env::State& state) {
    int64_t place = state_;
    state("s", place);
    if (place < 0 || place >= std::ssize(table_->starts)) {
      throw std::invalid_argument("the saved 's' is not a state of this env");
    }
    state_ = place;
    state("lastaction", last_action_);
    state("episodes", episodes_);
  }

 private:
  void observe(env::Io& io) const {
    *io.observation<int64_t>() = state_;
    if (table_->masks.empty()) return;
    io.info("action_mask", std::span(&table_->masks[state_ * table_->actions], table_->actions));
  }

  std::shared_ptr<const Transitions> table_;
  int64_t state_ = 0;
  int64_t last_action_ = -1;  // this member and the next are for drawing
  uint64_t episodes_ = 0;
};

ENVRING_BUILT_IN(Table, 0);

}  // namespace
}  // namespace envring::envs
