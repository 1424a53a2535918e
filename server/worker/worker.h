// The life of a worker process: build envs as the server asks, then step them until stopped.
#pragma once

#include "server/worker/envs.h"
#include "shared/system/fd.h"

namespace envring::worker {

// Returns when the server stops the worker or is gone. The caller then closes the envs.
void run_worker(Fd control, Envs& envs);

}  // namespace envring::worker
