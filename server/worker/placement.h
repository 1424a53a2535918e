// The cores that the calling thread may run on.
#pragma once

#include <cstddef>

namespace envring::worker {

// How many its affinity mask has, or zero if that is not known.
size_t allowed_cores();

// Moves the thread to another allowed core, if there is one. Its affinity is then as it was, so an
// env, and whatever it starts, sees the cores that the user gave it.
void leave_this_core();

}  // namespace envring::worker
