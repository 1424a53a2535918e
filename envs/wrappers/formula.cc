#include "envs/wrappers/formula.h"

#include <functional>

namespace envring::stack {
namespace {

using Operation = Formula::Operation;

// Applies one term to `values`, and returns whether all results are sure to equal NumPy's.
template <class T>
bool apply_term(Operation operation, const Numbers& operand, std::span<double> values) {
  bool certain = true;
  const auto each = [&](const auto& compute) {
    operand.with_elements([&](const auto& element) {
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = compute(static_cast<T>(values[i]), static_cast<T>(element(i)));
        certain &= std::isfinite(values[i]);
      }
    });
  };
  // Which of two equal zeros a clip gives depends on NumPy's version and on the processor.
  const auto bounded = [&](T value, T bound, bool outside) {
    certain &= !std::isnan(bound) && (value != bound || std::signbit(value) == std::signbit(bound));
    return outside ? bound : value;
  };
  switch (operation) {
    case Operation::kAdd:
      each(std::plus());
      break;
    case Operation::kSubtract:
      each(std::minus());
      break;
    case Operation::kMultiply:
      each(std::multiplies());
      break;
    case Operation::kDivide:
      each(std::divides());
      break;
    case Operation::kAtLeast:
      each([&](T value, T low) { return bounded(value, low, value < low); });
      break;
    case Operation::kAtMost:
      each([&](T value, T high) { return bounded(value, high, value > high); });
      break;
  }
  return certain;
}

}  // namespace

Formula::Formula(nb::handle terms) {
  if (terms.is_none()) return;
  for (const nb::handle term : terms) {
    terms_.push_back({static_cast<Operation>(nb::cast<int>(term[0])), nb::object(term[1]).ptr()});
  }
}

nb::object Formula::operator()(nb::handle input) const {
  const std::span terms(terms_);
  const std::optional<Numbers> given = Numbers::of(input);
  if (terms.empty() || !given || given->is_integer) return {};
  values_.resize(given->size);
  const std::span values(values_);
  for (size_t i = 0; i < values.size(); ++i) values[i] = (*given)[i];

  Scalar::Type type = given->type;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Operation operation = terms[i].operation;
    const std::optional<Numbers> operand = Numbers::of(terms[i].operand);
    if (!operand || (operand->is_array() && !operand->has_shape_of(*given))) return {};
    // A clip first makes an array of a Python number, and both its bounds decide its type.
    if (operation >= Operation::kAtLeast && type == Scalar::Type::kPython)
      type = Scalar::Type::kFloat64;
    if (operation == Operation::kAtLeast && i + 1 < terms.size() &&
        terms[i + 1].operation == Operation::kAtMost) {
      const std::optional<Numbers> high = Numbers::of(terms[i + 1].operand);
      if (!high || high->type > std::max(type, operand->type)) return {};
    }
    type = std::max(type, operand->type);
    const bool certain = type == Scalar::Type::kFloat32
                             ? apply_term<float>(operation, *operand, values)
                             : apply_term<double>(operation, *operand, values);
    if (!certain) return {};
  }
  return Numbers::make(type, given->shape, [&](size_t i) { return values[i]; });
}

}  // namespace envring::stack
