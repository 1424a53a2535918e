// Copies the rows and records of completed envs out of the segment, as an
// envring._pool.protocol.Results.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/bindings/episodes.h"
#include "client/bindings/info_patterns.h"
#include "client/bindings/results.h"
#include "client/src/session/session.h"
#include "shared/python/objects.h"

namespace envring::python {

// `hooks` is an envring._pool.hooks.Hooks.
class Unpacker {
 public:
  using Envs = std::span<const uint32_t>;

  Unpacker(client::Session& session, ObjectCodec& codec, nb::object hooks);

  // Makes the arrays for the next results of all envs. Call it while the workers are busy.
  void prepare(bool views);
  // Results with a row for each of `envs`, but with infos only from the records of `fresh`. `fresh`
  // equals `envs`, or may be a subset if `envs` are all envs. With `views`, and if `envs` are all,
  // the observations are views of the segment. With `by_key`, and if all envs are fresh, the infos
  // may come as columns.
  nb::object results(Envs envs, Envs fresh, bool views, bool by_key = false);
  // These two need no GIL. The first says that another reader has left every observation in its
  // row.
  void trust_rows() { trusts_rows_ = true; }
  bool rows_are_whole() const { return trusts_rows_ || odd_count_ == 0; }

 private:
  // An array of the batch.
  struct Source {
    Column column;
    nb::object spare;  // the array that prepare() made for the next results
  };
  using Fields = std::array<nb::object, kResultsFields>;

  // dict[row] = value, where `dict` is a field of the Results that is made on first use.
  void put(nb::object& dict, size_t row, nb::handle value) const;
  void prefetch_records(Envs envs, size_t at, size_t& fetched) const;
  nb::object columns();
  void read_record(uint32_t env, size_t row, Fields& fields);
  void keep_leaf(uint32_t env, Reader reader);
  void forget_leaves(uint32_t env);
  nb::object leaf_of(uint32_t env, size_t leaf, const char* row) const;
  nb::object final_observation(uint32_t env, std::string_view rows);
  nb::object leaves(Envs envs, bool views);
  nb::object gather(Source& source, Envs envs, bool views) const;
  nb::object reward_dtype(Envs envs) const;

  client::Session& session_;
  Batch& batch_;
  ObjectCodec& codec_;
  nb::object hooks_;
  nb::object results_type_;
  Episodes episodes_;
  nb::dict nothing_;
  nb::object mapping_;  // the owner of the segment, which views keep alive
  bool bare_;           // whether an observation is a single leaf, in no Dict or Tuple
  Source rewards_;
  Source terminated_;
  Source truncated_;
  std::vector<Source> leaves_;
  // For each env and leaf, the value that did not fit the row. Each lasts until the env's next
  // result.
  std::vector<nb::object> odd_leaves_;
  size_t odd_count_ = 0;
  bool trusts_rows_ = false;
  std::string items_;
  InfoPatterns patterns_;
};

}  // namespace envring::python
