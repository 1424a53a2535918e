// Writes a step's results from the segment into XLA's buffers, with no Python.
//
// The buffers are: each observation leaf, the rewards, both flags, and a value and a mask for each
// named info. With same-step autoreset there follow each final leaf, their mask, and a value and a
// mask for each named final info.
#pragma once

#include <string>
#include <vector>

#include "client/bindings/xla/abi.h"
#include "client/src/session/session.h"
#include "shared/values/codec.h"

namespace envring::xla {

// Casts as NumPy's astype() does. False if a type is float16, or if it might be out of range.
bool cast(int from, const char* source, int to, char* target, uint64_t count);

class DenseWriter {
 public:
  using Path = std::vector<std::string>;  // keys of nested dicts

  explicit DenseWriter(std::vector<Path> infos) : infos_(std::move(infos)) {}

  // Both return false if a value needs Python. The results can then still be read.
  static bool write_observations(const Batch& batch, Buffers buffers);
  bool write_step(client::Session& session, Buffers buffers);

 private:
  struct OddLeaf {
    size_t index;
    Item value;
  };

  bool write_record(client::Session& session, uint32_t env, Buffers buffers);
  bool write_info(std::string_view item, uint32_t env, Buffers pairs) const;
  bool write_ending(const Batch& batch, uint32_t env, std::string_view rows, Buffers finals) const;

  std::vector<Path> infos_;
  std::vector<OddLeaf> odd_;  // of the record that is being read
};

}  // namespace envring::xla
