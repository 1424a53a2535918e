// The services that a plug-in calls: the envring_host of the ABI.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "envring/env.h"
#include "server/worker/native/random.h"
#include "shared/data_plane/batch.h"

namespace envring::worker {

class PluginHost : public envring_host {
 public:
  struct Refusal {
    uint32_t env;
    bool bad_input;
    std::string message;
  };

  PluginHost();

  // The functions behind the envring_host callbacks.
  void add_field(uint32_t env, std::string_view name, const envring_field& field) const;
  void fail_env(uint32_t env, bool bad_input, std::string_view message);

  // This thread's buffer for a part of a record, emptied.
  static std::string& scratch();

  std::vector<Random> streams;
  std::shared_ptr<Batch> batch;    // null while the envs are being built
  std::optional<Refusal> refusal;  // why building the envs failed
};

}  // namespace envring::worker
