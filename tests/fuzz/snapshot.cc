// Any bytes are refused as a snapshot, or load into envs that then step and reset.
#include "client/src/saving/snapshot.h"

#include <cstdint>
#include <span>
#include <stdexcept>

#include "client/src/recovery/lost_episodes.h"
#include "client/src/saving/restore.h"
#include "server/worker/native/in_process.h"
#include "shared/data_plane/result.h"
#include "shared/values/calls.h"

namespace envring {
namespace {

class Target {
 public:
  explicit Target(const char* id) : envs_(id, Value::dict(), 1) {
    run(Op::kReset, Value::tuple({Value::integer(1), Value()}).encode());
    client::LostEpisodes episodes(*batch_);
    episodes.inherit(0, "", false, "it was killed");
    run(Op::kCall, encode_call(control::Call::Save));
    std::string buffer;
    Value saved = Value::decode(find_part(batch_->results.read(0, buffer), Part::kReply));
    episodes.save(0, saved);
    saved.set("leaves", Value::list({Value::tuple({Value::integer(0), Value::text("odd")})}));
    saved.set("edits", Value::dict().set("stage", Value::integer(2)));
    valid_ = saved.encode();
  }

  // Random bytes never pass the checksum, so the input also changes a real state, which is then
  // sealed.
  void fuzz(std::span<const uint8_t> input) {
    std::string changed = valid_;
    for (size_t i = 0; i + 2 < input.size() && i < 48; i += 3) {
      changed[(input[i] | input[i + 1] << 8) % changed.size()] = static_cast<char>(input[i + 2]);
    }
    const Value content = Value::dict()
                              .set("id", Value::text("any"))
                              .set("envs", Value::list({Value::decode(changed)}));
    const Value saved =
        client::open_snapshot(client::pack_snapshot(content), false).get("envs").at(0);
    Value ours = content;
    ours.set("envs", Value::list({Value::decode(valid_)}));
    client::restore_into({[&] { return ours; }, [](const Value&) {}}, content);
    odd_leaves_in(saved);
    run(Op::kCall, encode_call(control::Call::Load, saved));
    client::LostEpisodes episodes(*batch_);
    if ((batch_->status[0] & kFailed) == 0) episodes.load(0, saved);
    if (episodes.is_lost(0)) episodes.truncate(0, Autoreset::kSameStep);
    run(Op::kStep, "");
    run(Op::kReset, Value::tuple({Value(), Value()}).encode());
  }

 private:
  void run(Op op, const std::string& request) {
    batch_->requests.assign(0, request);
    batch_->action_types[0] = batch_->actions.type;
    envs_.run({0, 1, op});
  }

  worker::InProcess envs_;
  Batch* batch_ = &envs_.batch();
  std::string valid_;
};

}  // namespace
}  // namespace envring

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static envring::Target probe(PROBE_ENV), acrobot(BUILT_IN ":Acrobot-v1"),
      reacher(BUILT_IN ":Reacher-v5");
  try {
    if (size % 4 == 0)
      envring::client::open_snapshot({reinterpret_cast<const char*>(data), size}, size % 8 == 0);
    (size % 4 == 1 ? probe : size % 4 == 2 ? acrobot : reacher).fuzz({data, size});
  } catch (const envring::ProtocolError&) {
    return 0;
  } catch (const std::invalid_argument&) {
    return 0;
  }
  return 0;
}
