// The signals that the server has a template send to a worker.
//
// They are real-time signals, since schedulers send the ordinary ones to every process of a job.
#pragma once

namespace envring {

// The worker writes its stack to its file of last words, and carries on.
inline constexpr int kTraceSignal = 50;
// A Python worker leaves the env's call with KeyboardInterrupt, so that it can close its envs.
inline constexpr int kInterruptSignal = 51;

}  // namespace envring
