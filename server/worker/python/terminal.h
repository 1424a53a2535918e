// Lends the trainer's terminal to one worker at a time, for a debugger's prompt.
//
// A worker has a process group of its own, so that it can be ended with all that it started, and so
// that Ctrl-C reaches none of them. Only the terminal's foreground group may read it, so a worker
// joins the trainer's group for as long as it has the terminal.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

namespace envring::worker::terminal {

// From now on, a read of the terminal borrows it.
void share_with(pid_t trainer_group);
// `flag` is WorkerBlock::debugging, or null.
void report_to(std::atomic<uint32_t>* flag);

// Takes the terminal, after waiting for any other worker that has it.
void borrow();
// Returns the terminal. This costs nothing if the terminal is not borrowed.
void give_back();

}  // namespace envring::worker::terminal
