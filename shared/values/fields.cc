#include "shared/values/fields.h"

#include <algorithm>

namespace {

using envring::Kind;
using envring::Value;

bool gather_numbers(const Value& value, std::vector<double>& numbers) {
  if (value.kind() == Kind::kList || value.kind() == Kind::kTuple) {
    return std::ranges::all_of(value.items(),
                               [&](const Value& item) { return gather_numbers(item, numbers); });
  }
  if (!value.is_numeric() || value.type() == ENVRING_FLOAT16) return false;
  for (size_t i = 0; i < value.element_count(); ++i) numbers.push_back(value.number(i));
  return true;
}

Value flattened(const Value& value) {
  std::vector<double> numbers;
  if (value.is_numeric() || !gather_numbers(value, numbers)) return value;
  return Value::array(ENVRING_FLOAT64, numbers.size(), numbers.data());
}

envring_field view_of(const Value& value) {
  if (value.is_numeric()) {
    return {value.type(), value.kind() == Kind::kArray, value.element_count(), value.data().data()};
  }
  if (value.kind() == Kind::kText)
    return {ENVRING_TEXT, 0, value.data().size(), value.data().data()};
  if (value.kind() == Kind::kBytes)
    return {ENVRING_UINT8, 1, value.data().size(), value.data().data()};
  return {ENVRING_NO_TYPE, 0, 1, nullptr};
}

}  // namespace

envring_fields::envring_fields(const Value& dict) {
  for (size_t i = 0; dict.kind() == Kind::kDict && i < dict.items().size(); i += 2) {
    if (dict.at(i).kind() == Kind::kText) {
      entries_.push_back({dict.at(i).data(), flattened(dict.at(i + 1))});
    }
  }
  for (Entry& entry : entries_) entry.field = view_of(entry.value);
}

const envring_field* envring_fields::get(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name != name) continue;
    entry.asked = true;
    return entry.value.is_none() ? nullptr : &entry.field;
  }
  return nullptr;
}

std::vector<std::string> envring_fields::names(bool asked) const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.asked == asked) names.push_back(entry.name);
  }
  return names;
}

Value envring_fields::plain_and_asked() const {
  Value dict = Value::dict();
  for (const Entry& entry : entries_) {
    const bool plain = entry.value.is_numeric() ? entry.value.element_count() <= 2
                                                : entry.value.kind() == Kind::kText;
    if (entry.asked && plain && entry.name.find('.') == std::string::npos)
      dict.set(entry.name, entry.value);
  }
  return dict;
}
