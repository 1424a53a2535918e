// Copies the rows and records of completed envs out of the segment, as an
// envring._pool.protocol.Results.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/src/session.h"
#include "shared/python/objects.h"

namespace envring::python {

// `hooks` is an envring._pool.hooks.Hooks.
class Unpacker {
 public:
  using Envs = std::span<const uint32_t>;

  Unpacker(client::Session& session, ObjectCodec& codec, nb::object hooks);

  // A row for each of `envs`, with the records of `fresh`: the same envs, or some if those are all.
  // With `views`, and if `envs` are all, the observations are views of the segment.
  nb::object results(Envs envs, Envs fresh, bool views);

 private:
  // The dicts of a Results.
  struct Sparse {
    nb::dict infos;
    nb::dict resets;
    nb::dict outcomes;
  };

  void read_record(uint32_t env, size_t row, const Sparse& sparse);
  void keep_leaf(uint32_t env, Reader reader);
  void forget_leaves(uint32_t env);
  nb::object leaf_of(uint32_t env, size_t leaf, const char* row) const;
  nb::object final_observation(uint32_t env, std::string_view rows);
  nb::object leaves(Envs envs, bool views) const;
  nb::object gather(uint8_t type, std::span<const uint64_t> shape, void* rows, Envs envs,
                    bool views) const;
  nb::object reward_dtype(Envs envs) const;

  client::Session& session_;
  Batch& batch_;
  ObjectCodec& codec_;
  nb::object hooks_;
  nb::object results_type_;
  nb::object on_episode_;
  nb::object mapping_;  // what views keep alive
  bool bare_;           // whether an observation is its one leaf
  // For each env and leaf, the value that did not fit the row. They last until the env's next
  // result.
  std::vector<nb::object> odd_leaves_;
  size_t odd_count_ = 0;
  std::string items_;
};

}  // namespace envring::python
