#include "server/worker/worker.h"

#include <utility>

#include "server/worker/crew.h"
#include "shared/errors.h"

namespace envring::worker {

void run_worker(Fd control, Envs& envs) {
  Channel channel(std::move(control));
  Message message;
  try {
    for (message = channel.receive(); message.body.AsBuild() != nullptr;
         message = channel.receive()) {
      channel.send(envs.build(*message.body.AsBuild()));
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
  envs.bind(batch, *orders->shape);
  Crew(envs, *batch, *orders, channel.fd()).run();
}

}  // namespace envring::worker
