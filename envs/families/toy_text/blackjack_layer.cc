// Blackjack as a layer: draw cards towards 21, against a dealer who stops at 17.
#include "envs/stack/numbers.h"
#include "envs/stack/stream.h"

namespace envring::stack {
namespace {

// Its settings are the module's `deck`, and the `suits` and `faces` that a reset draws from.
class Blackjack final : public Layer {
  static inline const Name kPlayer{"player"}, kDealer{"dealer"}, kPaysNaturals{"natural"},
      kAsInTheBook{"sab"}, kSuit{"dealer_top_card_suit"}, kFace{"dealer_top_card_value_str"};

 public:
  explicit Blackjack(const Subject& subject)
      : Layer(subject),
        deck_(setting("deck")),
        suits_(setting("suits")),
        faces_(setting("faces")) {}

  Outcome step(nb::handle action) override {
    const std::optional<size_t> hits = choice_in(action, 2);
    const nb::object player = get(kPlayer);
    const nb::object dealer = get(kDealer);
    if (!hits || !is_cards(player) || !is_cards(dealer) || !can_draw())
      return step_in_python(action);
    double reward = 0;
    if (*hits == 1) {
      deal(player);
      reward = Hand(player).is_bust() ? -1 : 0;
    } else {
      while (Hand(dealer).total < 17) deal(dealer);
      reward = payout(Hand(player), Hand(dealer));
    }
    return {observation(), nb::float_(reward), nb::bool_(*hits == 0 || reward < 0),
            nb::bool_(false), nb::dict()};
  }

  nb::object reset() override {
    if (!can_draw()) return {};
    for (const Name* who : {&kDealer, &kPlayer}) {
      const nb::list cards;
      deal(cards);
      deal(cards);
      set(*who, cards);
    }
    set(kSuit, pick(suits_));
    const nb::object shown = get(kDealer)[0];
    const auto value = nb::cast<int64_t>(shown);
    set(kFace, value == 10 ? pick(faces_) : value == 1 ? nb::str("A") : nb::str(shown));
    return nb::make_tuple(observation(), nb::dict());
  }

 private:
  struct Hand {
    explicit Hand(nb::handle cards) {
      bool has_ace = false;
      bool has_ten = false;
      for (const nb::handle card : nb::borrow<nb::list>(cards)) {
        const auto value = nb::cast<int64_t>(card);
        total += value;
        has_ace |= value == 1;
        has_ten |= value == 10;
      }
      is_natural = has_ace && has_ten && PyList_GET_SIZE(cards.ptr()) == 2;
      is_soft = has_ace && total + 10 <= 21;
      if (is_soft) total += 10;
    }
    bool is_bust() const { return total > 21; }
    int64_t score() const { return is_bust() ? 0 : total; }

    int64_t total = 0;
    bool is_soft;  // whether an ace counts as 11
    bool is_natural;
  };

  static bool is_cards(nb::handle cards) {
    if (!PyList_CheckExact(cards.ptr()) || PyList_GET_SIZE(cards.ptr()) < 2) return false;
    const auto list = nb::borrow<nb::list>(cards);
    return std::all_of(list.begin(), list.end(), [](nb::handle card) {
      const int64_t value = integer_in(card).value_or(0);
      return value > 0 && value < 1000;
    });
  }

  bool can_draw() { return is_cards(deck_) && stream_.attach(get(kGenerator)); }
  nb::object pick(nb::handle choices) const { return choices[stream_.below(nb::len(choices))]; }
  void deal(nb::handle cards) const { checked(PyList_Append(cards.ptr(), pick(deck_).ptr())); }

  double payout(const Hand& player, const Hand& dealer) const {
    const double result = sign_of(static_cast<double>(player.score() - dealer.score()));
    if (is_true(get(kAsInTheBook))) return player.is_natural && !dealer.is_natural ? 1 : result;
    return player.is_natural && result == 1 && is_true(get(kPaysNaturals)) ? 1.5 : result;
  }

  nb::object observation() const {
    const Hand player(get(kPlayer));
    return nb::make_tuple(player.total, get(kDealer)[0], int{player.is_soft});
  }

  nb::handle deck_, suits_, faces_;
  Stream stream_;
};

ENVRING_LAYER(Blackjack);

}  // namespace
}  // namespace envring::stack
