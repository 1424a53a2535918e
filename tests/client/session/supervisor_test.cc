#include "client/src/recovery/supervisor.h"

#include <gmock/gmock.h>

#include "client/src/errors.h"
#include "shared/system/channel.h"

namespace envring::client {
namespace {

using control::Cause;
using control::Role;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Supervisor two_workers(bool restart) {
  return {{{Role::Python, 0, 2}, {Role::Python, 2, 4}}, restart};
}

void replace(Supervisor& supervisor, size_t worker) {
  supervisor.on_replacing(worker);
  supervisor.on_replaced(worker);
  supervisor.on_restored(worker);
}

// How many such deaths of worker 0 it takes to fail the pool, or 100. Each comes after `steps`.
int deaths_until_it_fails(const control::DeathT& how, uint64_t steps) {
  Supervisor supervisor = two_workers(true);
  for (int deaths = 1; deaths < 100; ++deaths) {
    supervisor.on_steps(0, steps, false);
    supervisor.on_death(0, how);
    if (supervisor.state() == PoolState::kFailed) return deaths;
    replace(supervisor, 0);
  }
  return 100;
}

TEST(Supervisor, TakesALostWorkerThroughItsReplacement) {
  Supervisor supervisor = two_workers(true);
  supervisor.on_death(1, death(Cause::Crashed, "first"));
  supervisor.on_death(1, death(Cause::Stuck, "second"));
  EXPECT_FALSE(supervisor.all_well());
  EXPECT_EQ(supervisor.next_to_replace(), 1);
  EXPECT_EQ(supervisor.death(1).text, "first");
  replace(supervisor, 1);
  EXPECT_TRUE(supervisor.all_well());
  EXPECT_EQ(supervisor.state(1), WorkerState::kServing);
}

TEST(Supervisor, TellsNewsOfTheOldProcessFromNewsOfTheNew) {
  Supervisor supervisor = two_workers(true);
  supervisor.on_death(0, death(Cause::Stuck, "stuck"));
  supervisor.on_replacing(0);
  supervisor.on_death(0, death(Cause::Killed, "the old one"));
  supervisor.on_replaced(0);
  EXPECT_EQ(supervisor.state(0), WorkerState::kRestoring);
  supervisor.on_death(0, death(Cause::Killed, "the new one"));
  EXPECT_EQ(supervisor.next_to_replace(), 0);
  EXPECT_EQ(supervisor.death(0).text, "the new one");
}

TEST(Supervisor, RefusesEventsOutOfOrderAndWorkersThatDoNotExist) {
  Supervisor supervisor = two_workers(true);
  EXPECT_THROW(supervisor.on_replaced(0), std::logic_error);
  EXPECT_THROW(supervisor.on_restored(0), std::logic_error);
  EXPECT_THROW(supervisor.on_death(3, death(Cause::Killed, "")), std::runtime_error);
}

TEST(Supervisor, KeepsTheFirstErrorUntilItIsClosed) {
  Supervisor supervisor = two_workers(false);
  supervisor.on_death(0, death(Cause::Crashed, "first"));
  supervisor.on_death(1, death(Cause::Crashed, "second"));
  EXPECT_EQ(supervisor.state(), PoolState::kFailed);
  supervisor.end(PoolState::kEnded, failure(control::Fault::Stopped, "third"));
  supervisor.end(PoolState::kFailed, {});
  EXPECT_EQ(supervisor.state(), PoolState::kEnded);
  EXPECT_EQ(supervisor.next_to_replace(), std::nullopt);
  EXPECT_THAT([&] { supervisor.check(); }, ThrowsMessage<WorkerDied>(HasSubstr("first")));
  supervisor.end(PoolState::kClosed, {});
  EXPECT_THAT([&] { supervisor.check(); }, ThrowsMessage<Error>(HasSubstr("closed")));
}

TEST(Supervisor, AdvisesByTheCauseAndNotByTheText) {
  const auto check_after = [](Cause cause) {
    return [cause] {
      Supervisor supervisor = two_workers(false);
      supervisor.on_death(0, death(cause, "it printed: killed by SIGKILL"));
      supervisor.check();
    };
  };
  EXPECT_THAT(check_after(Cause::Killed),
              ThrowsMessage<WorkerDied>(HasSubstr("max_worker_memory")));
  EXPECT_THAT(check_after(Cause::Crashed),
              ThrowsMessage<WorkerDied>(Not(HasSubstr("max_worker_memory"))));
  EXPECT_THAT(check_after(Cause::Deadlocked),
              ThrowsMessage<WorkerDied>(Not(HasSubstr("on_failure"))));
}

TEST(Supervisor, EndsACrashLoopButNotWorkersThatGetWorkDone) {
  EXPECT_EQ(deaths_until_it_fails(death(Cause::Crashed, ""), 39), 10);
  EXPECT_EQ(deaths_until_it_fails(death(Cause::Crashed, ""), 40), 100);
  EXPECT_EQ(deaths_until_it_fails(death(Cause::BuildStuck, ""), 0), 3);
  for (const Cause outside : {Cause::Killed, Cause::NodeLost}) {
    control::DeathT how = death(outside, "");
    EXPECT_EQ(deaths_until_it_fails(how, 0), 10);
    EXPECT_EQ(deaths_until_it_fails(how, 1), 100);
    how.was_idle = true;
    EXPECT_EQ(deaths_until_it_fails(how, 0), 100);
  }
}

TEST(Supervisor, GivesUpSoonOnReplacementsThatHangWhileTheyAreRestored) {
  Supervisor supervisor = two_workers(true);
  supervisor.on_death(0, death(Cause::Crashed, ""));
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(supervisor.next_to_replace(), 0);
    supervisor.on_replacing(0);
    supervisor.on_replaced(0);
    supervisor.on_death(0, death(Cause::Stuck, ""));
  }
  EXPECT_EQ(supervisor.state(), PoolState::kFailed);
}

TEST(Supervisor, BlamesNobodyForAnInterruptedReplacement) {
  Supervisor supervisor = two_workers(true);
  supervisor.on_death(0, death(Cause::Crashed, "the cause"));
  for (int i = 0; i < 50; ++i) {
    supervisor.on_replacing(0);
    supervisor.on_setback(0, death(Cause::Interrupted, ""));
  }
  EXPECT_EQ(supervisor.next_to_replace(), 0);
  EXPECT_EQ(supervisor.death(0).text, "the cause");
}

TEST(Supervisor, BlamesTheCallerForAResetThatNewWorkersFailToo) {
  Supervisor supervisor = two_workers(true);
  for (int resets = 0; resets < 20; ++resets) {
    int retries = 0;
    for (; supervisor.retries_reset(0); ++retries) {
      supervisor.on_death(0, death(Cause::ResetRaised, ""));
      replace(supervisor, 0);
    }
    EXPECT_EQ(retries, 2);
    supervisor.on_reset(0);
  }
  EXPECT_TRUE(supervisor.all_well());
}

}  // namespace
}  // namespace envring::client
