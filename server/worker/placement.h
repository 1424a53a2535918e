// Which core the calling thread runs on.
#pragma once

namespace envring::worker {

// Moves the thread to another allowed core, if there is one. Its affinity is then as it was, so an
// env, and whatever it starts, sees the cores that the user gave it.
void leave_this_core();

}  // namespace envring::worker
