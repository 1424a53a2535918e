// Replaces workers under a running trainer: for on_failure="restart" and for max_worker_memory. The
// supervisor decides which workers, and this class carries that out.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "client/src/recovery/event_waiter.h"
#include "client/src/recovery/lost_episodes.h"

namespace envring::client {

class Recovery {
 public:
  Recovery(Batch& batch, Exchange& exchange, Supervisor& supervisor, EventWaiter& waiter,
           const Settings& settings);

  LostEpisodes& episodes() { return episodes_; }

  // Pushes a command. A step of an env whose episode was lost is answered here.
  void push(Op op, uint32_t begin, uint32_t end);
  // Looks for a result whose env has raised, or whose worker is past its memory limit, and deals
  // with the first such result. Returns whether there was one.
  bool inspect();
  // Call it before ready results are dropped, so that the news of a lost episode is kept.
  void keep_losses();
  void on_taken(uint32_t begin, uint32_t end);
  // One try at replacing a lost worker. The commands that it had are then sent again.
  void revive(size_t worker);

 private:
  struct Command {
    Op op;
    std::string request;
    std::string refusal;  // if set, the command fails with this text and is not sent again
  };

  void send_again(uint32_t env, const Command& command);
  void retire(uint32_t env);
  // Gives a new worker's env the trainer's changes.
  void replay(uint32_t env);
  // Within an attempt: runs one command on an idle env, and returns its record.
  std::string run(Op op, uint32_t env, std::string_view request);

  Batch& batch_;
  Exchange& exchange_;
  Supervisor& supervisor_;
  EventWaiter& waiter_;
  const Settings& settings_;
  LostEpisodes episodes_{batch_};
  std::map<uint32_t, Command> owed_;
  std::string buffer_;
};

}  // namespace envring::client
