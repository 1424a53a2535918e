// A dict as a plug-in sees it: the envring_fields of the ABI.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "envring/env.h"
#include "shared/values/value.h"

struct envring_fields {
 public:
  envring_fields() = default;
  // A sequence of numbers becomes an array, and a None counts as absent.
  explicit envring_fields(const envring::Value& dict);
  envring_fields(envring_fields&&) = default;
  envring_fields& operator=(envring_fields&&) = default;

  // Looks a field up, and notes that its name was asked for.
  const envring_field* get(std::string_view name) const;
  // The given names that were asked for, or with `asked` false those that were not.
  std::vector<std::string> names(bool asked) const;
  // A dict of the numbers, pairs and texts that were asked for, without envring's "prefix.name"s.
  envring::Value plain_and_asked() const;

 private:
  struct Entry {
    std::string name;
    envring::Value value;
    envring_field field{};  // points into `value`
    mutable bool asked = false;
  };
  std::vector<Entry> entries_;
};
