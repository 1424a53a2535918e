// Turns the rows and records of completed envs into what each Python face returns.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/bindings/info_columns.h"
#include "client/src/session.h"

namespace envring::python {

// `hooks` is an envring._results.Hooks, which does the rare cases in Python.
class Unpacker {
 public:
  using Envs = std::span<const uint32_t>;

  Unpacker(client::Session& session, ObjectCodec& codec, nb::object hooks);

  // (observations, rewards, terminated, truncated, infos). With `views`, and if `envs` is all of
  // them, the observations are views of the segment.
  nb::object gymnasium_step(Envs envs, bool views);
  // (observations of all envs, infos of `envs`).
  nb::object gymnasium_reset(Envs envs, bool views);
  // (observations, rewards, dones, infos, {env: its reset info} or None).
  nb::object sb3_step();
  // (observations, infos).
  nb::object sb3_reset();
  // What each slot answered to a call: its reply, or else its info items as a dict.
  nb::list replies(Envs slots);

 private:
  struct Parsed {
    nb::object info;
    nb::object outcome;
    nb::object final_observation;  // set if the env has been reset since `info`
    nb::object reset_info;
  };

  void raise_failure(Envs slots);
  // With `columns`, the info goes to that row of them in place of the result.
  Parsed parse(uint32_t env, InfoColumns* columns = nullptr, size_t row = 0);
  void forget_leaves(uint32_t env);
  nb::object leaf_of(uint32_t env, size_t leaf, const char* row) const;
  nb::object final_observation(uint32_t env, std::string_view rows);
  nb::object observations(Envs envs, bool views);
  nb::object gather(uint8_t type, std::span<const uint64_t> shape, void* rows, Envs envs,
                    bool views) const;
  nb::object sb3_rewards() const;
  nb::object reward_of(uint32_t env) const;
  bool is_all(Envs envs) const { return envs.data() == session_.all_envs().data(); }

  client::Session& session_;
  Batch& batch_;
  ObjectCodec& codec_;
  nb::object hooks_;
  nb::object add_info_;
  nb::object on_episode_;
  nb::object mapping_;  // what views keep alive
  bool bare_;           // whether an observation is its one leaf
  // For each env and leaf, the value that did not fit the row. They last until the env's next
  // result.
  std::vector<nb::object> odd_leaves_;
  size_t odd_count_ = 0;
  nb::str truncated_key_{"TimeLimit.truncated"};
  nb::str terminal_key_{"terminal_observation"};
};

}  // namespace envring::python
