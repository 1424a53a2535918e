// Which core the calling thread runs on.
#pragma once

#include <cstddef>

namespace envring::worker {

// Moves the thread to another allowed core, if there is one. Its affinity is then as it was, so an
// env, and whatever it starts, sees the cores that the user gave it.
void leave_this_core();
// Likewise, to the allowed core with this place among them. Returns that core.
int move_to_core(size_t place);

}  // namespace envring::worker
