// One pool: the owner of its segment, its template and its workers.
//
//   Phase      Leaves when                                        For
//   kBuilding  every worker is built                              kReady
//              a worker fails or dies, or close()                 kClosing
//   kReady     the template is lost or mute, or close()            kClosing
//   kClosing   every worker and the template are gone             kClosed
//
// In kReady a dead worker stays dead until its trainer asks for a restart, or the next one
// attaches.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/builder.h"
#include "server/daemon/closer.h"
#include "server/daemon/step_window.h"
#include "server/daemon/worker_set.h"
#include "shared/data_plane/batch.h"

namespace envring::server {

class Pool {
 public:
  enum class Phase { kBuilding, kReady, kClosing, kClosed };

  // `socket` and `process` are the template's. `on_closed` may destroy the pool.
  Pool(EventLoop& loop, control::CreateT request, Fd socket, Process process, Callback on_closed);

  Phase phase() const { return phase_; }
  const control::CreateT& request() const { return request_; }
  // The pool's name, or else the label of its envs.
  std::string title() const;
  bool held() const { return trainer_.has_value(); }
  pid_t trainer_pid() const { return trainer_ ? trainer_->pid : 0; }
  // When the last trainer let go of the pool.
  Nanos idle_since() const { return idle_since_; }

  // The trainer gets Attached once the pool is built and at rest, or else a Failure.
  void attach(Link& link, uint64_t request, pid_t pid, bool fresh, bool renews = false);
  void detach();
  // Carries out a Restart, a Trace or a Stats from the trainer.
  void handle(const Message& request);
  // Sends an Event to the trainer, if there is a trainer.
  bool tell(Message event);
  // Closes the pool. The trainer, if there is one, is told `why`. A later call can only
  // shorten the patience.
  void close(Patience patience, std::optional<control::FailureT> why = std::nullopt);

  // The template's process, if the server started it and it still waits for what envs left running.
  Process take_lingering() { return set_.take_lingering(); }

  Value stats() const;

 private:
  struct Trainer {
    Link* link = nullptr;
    pid_t pid = 0;
    bool fresh = false;
    bool renews = false;  // as in control::Attach, until it is under way
    // The numbers of requests that await their answers, or zero.
    uint64_t attaching = 0;
    uint64_t wants_stats = 0;
    Nanos since = 0;
  };

  template <class Step>
  void or_close(const Step& step);
  void on_answer(Worker& worker, Message& message);
  void on_exit(Worker& worker, Worker::State was, const control::ExitedT& exit);
  void on_measured();
  void open();
  void serve(Worker& worker);
  void admit();
  void restart(Worker& worker, uint64_t request, bool gently);
  void rebuild(Worker& worker);
  void end_restart(Worker& worker, std::optional<control::DeathT> failed);
  void answer_stats();
  void stop(Worker& worker);
  void tick();
  bool admitted() const { return trainer_ && trainer_->attaching == 0; }
  const WorkerView* view_of(const Worker& worker) const;

  control::CreateT request_;
  Callback on_closed_;
  Phase phase_ = Phase::kBuilding;
  Fd segment_;
  std::optional<Batch> batch_;
  std::optional<StepWindow> window_;
  WorkerSet set_;
  Builder builder_;
  std::vector<Worker*> order_;  // the workers, in the batch's order
  std::optional<Trainer> trainer_;
  Nanos idle_since_ = now();
  Nanos began_ = now();
  Nanos build_time_ = 0;
  int64_t mute_ticks_ = 0;  // ticks since the template last answered
  bool stepped_ = false;    // whether there were steps since the last measurement
  Timer ticker_;
  Timer waiter_;
  Timer build_timer_;
  EventLoop& loop_;
  std::unique_ptr<Closer> closer_;  // from kClosing on
};

}  // namespace envring::server
