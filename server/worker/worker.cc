#include "server/worker/worker.h"

#include <unistd.h>

#include <utility>

#include "server/worker/lanes.h"
#include "server/worker/recorded_envs.h"
#include "shared/errors.h"
#include "shared/system/machine.h"

namespace envring::worker {
namespace {

Message build(Envs& envs, const control::BuildT& request) {
  Message answer = envs.build(request);
  const control::BuiltT* built = answer.body.AsBuilt();
  if (built == nullptr || built->threads || request.max_memory == 0 || request.rebuilt)
    return answer;
  const uint64_t size = resident_bytes(getpid());
  if (size < request.max_memory) return answer;
  return Message(failure(
      control::Fault::BadInput,
      "max_worker_memory is " + format_bytes(static_cast<double>(request.max_memory)) +
          ", and the worker of " + describe_envs(request.begin, request.end) + " holds " +
          format_bytes(static_cast<double>(size)) +
          " at its start, so it would be replaced after every episode. Set a higher limit."));
}

}  // namespace

void run_worker(Fd control, Envs& envs) {
  Channel channel(std::move(control));
  Message message;
  try {
    for (message = channel.receive(); message.body.AsBuild() != nullptr;
         message = channel.receive()) {
      channel.send(build(envs, *message.body.AsBuild()));
    }
  } catch (const PeerGone&) {
    return;
  }
  const control::ServeT* orders = message.body.AsServe();
  if (orders == nullptr || orders->shape == nullptr || message.fds.size() != 2) {
    throw ProtocolError("the server sent a worker a message that is not for it");
  }
  auto batch =
      std::make_shared<Batch>(*orders->shape, message.fds[0].get(), std::move(message.fds[1]));
  message.fds.clear();
  RecordedEnvs recorded(envs.built());
  Envs& served = orders->keeps_changes ? recorded : envs.built();
  served.bind(batch, *orders->shape);
  Lanes(served, *batch, *orders, channel.fd()).run();
}

}  // namespace envring::worker
