// envring-recorder: encodes one trainer's clips, one after another. Only a server starts it.
#include <malloc.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <optional>
#include <utility>

#include "server/recorder/clip.h"
#include "shared/errors.h"
#include "shared/system/channel.h"
#include "shared/system/job_signals.h"
#include "shared/system/process.h"

namespace envring::recorder {
namespace {

constexpr int kFrames = kFirstInheritedFd + 1;

// After a failure there is no clip, and the frames that were on their way are passed over.
void handle(Message& message, std::optional<Clip>& clip) {
  if (const control::OpenClipT* layout = message.body.AsOpenClip()) {
    clip.emplace(*layout, std::move(message.fds.at(0)));
  } else if (const control::FrameT* frame = message.body.AsFrame(); frame != nullptr && clip) {
    clip->add(kFrames, *frame);
  } else if (clip) {
    clip->finish();
    clip.reset();
    malloc_trim(0);
  }
}

template <class Work>
void answer(Channel& channel, const Work& work) {
  Message outcome(control::DoneT{});
  try {
    work();
  } catch (const std::exception& error) {
    outcome = Message(failure(control::Fault::Other, error.what()));
  }
  try {
    channel.send(std::move(outcome));
  } catch (const PeerGone&) {
    return;  // the frames that it sent before it died can still be read
  }
}

void serve(Channel channel) {
  std::optional<Clip> clip;
  answer(channel, [] {});
  try {
    while (true) {
      Message message = channel.receive();
      answer(channel, [&] {
        try {
          handle(message, clip);
        } catch (...) {
          clip.reset();
          throw;
        }
      });
    }
  } catch (const PeerGone&) {
    if (clip) clip->finish();
  }
}

}  // namespace
}  // namespace envring::recorder

int main() {
  std::signal(SIGPIPE, SIG_IGN);  // it becomes an error from write()
  envring::shield();
  try {
    envring::recorder::serve(envring::Channel(envring::Fd(envring::kFirstInheritedFd)));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "envring-recorder: %s\n", error.what());
    return 1;
  }
  return 0;
}
