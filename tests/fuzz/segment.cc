// A peer that writes anything anywhere in the segment causes an error at worst, on either side.
#include <cstdint>
#include <cstdlib>
#include <span>

#include "client/src/recovery/watchdog.h"
#include "client/src/session/exchange.h"
#include "server/worker/claims.h"
#include "server/worker/native/in_process.h"
#include "shared/data_plane/result.h"
#include "shared/values/calls.h"

namespace envring {
namespace {

constexpr uint32_t kEnvs = 3;

// A trainer and a worker in one thread, over a real segment.
class BothSides {
 public:
  BothSides()
      : envs_(PROBE_ENV,
              Value::dict().set("length", Value::integer(2)).set("obedient", Value::boolean(false)),
              kEnvs),
        size_(batch_->header->size) {}

  void run(std::span<const uint8_t> input) {
    input_ = input;
    client::Exchange exchange(*batch_, 0);
    client::Watchdog watchdog(*batch_, kSecond, kSecond);
    worker::Claims claims(batch_->workers[0]);
    RingProducer completions(batch_->workers[0].lanes[0].completions);
    const Value seeded = Value::tuple({Value::integer(1), Value::dict().set("a", Value::real(1))});
    for (const Op op : {Op::kReset, Op::kStep, Op::kStep, Op::kCall, Op::kTimedCall}) {
      for (uint32_t env = 0; env < kEnvs; ++env) {
        batch_->requests.assign(env,
                                is_call(op) ? encode_call(control::Call::Save) : seeded.encode());
      }
      exchange.push({0, kEnvs, op, Autoreset::kSameStep, true});
      scribble();
      while (const std::optional<Entry> claimed = claims.claim(0, 1, 2)) {
        envs_.run(*claimed);
        if (!completions.push(claimed->pack())) return;
      }
      scribble();
      exchange.collect();
      watchdog.check(exchange);
      for (uint32_t env = 0; env < kEnvs; ++env) read_result(env);
      if (exchange.ready() != kEnvs) return;
      exchange.set(0, kEnvs, client::SlotState::kIdle);
    }
  }

 private:
  // The input is runs of (offset in two bytes, length, bytes). A length of zero ends one scribble.
  void scribble() {
    while (input_.size() >= 3) {
      const size_t offset = input_[0] | input_[1] << 8;
      const size_t length = std::min<size_t>(input_[2] % 16, input_.size() - 3);
      for (size_t i = 0; i < length; ++i)
        reinterpret_cast<uint8_t*>(batch_->header)[(offset + i) % size_] = input_[3 + i];
      input_ = input_.subspan(3 + length);
      if (length == 0) return;
    }
  }

  void read_result(uint32_t env) const {
    batch_->write_changes(env, batch_->read_changes(env) + "more");
    std::string buffer;
    const std::string_view record = batch_->results.read(env, buffer);
    for_each_part(record, [](Part, std::string_view values, std::string_view) {
      Reader reader(values);
      Value::read(reader);
    });
    if ((batch_->status[env] & kFailed) != 0) const EnvError error(record);
  }

  worker::InProcess envs_;
  Batch* batch_ = &envs_.batch();
  size_t size_;
  std::span<const uint8_t> input_;
};

}  // namespace
}  // namespace envring

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  envring::BothSides sides;
  try {
    sides.run({data, size});
  } catch (const std::runtime_error&) {
    return 0;
  } catch (const std::invalid_argument&) {
    return 0;
  }
  return 0;
}
