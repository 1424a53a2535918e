// Keeps a pool's processes alive through the signals that go to a whole job.
//
// A scheduler warns every process, and the trainer then needs its pool to reach a checkpoint. If
// the trainer dies of the signal, its socket closes, and that ends the pool.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>

namespace envring {

inline constexpr std::array kJobSignals = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGTERM, SIGTSTP};

// Our processes start with these signals blocked, so that none ends them before they call shield().
sigset_t job_signals();

// From now on this process takes no notice of the job's signals. Its own children still do,
// unless the trainer had them ignored.
// A write past `ulimit -f` becomes an error, and closed standard streams are filled.
void shield();

// Sends the SIGTERM that a shielded process does die of. Returns whether it could.
bool terminate_process(pid_t pid);

}  // namespace envring
