// What a pool tells people about its workers.
#pragma once

#include <string>

#include "server/daemon/worker_set.h"
#include "shared/data_plane/batch.h"
#include "shared/values/value.h"

namespace envring::server {

// "the worker of envs 4-7 (pid 812)".
std::string name_of(const Worker& worker);

// `view` is null if the worker was still building its envs. `step` counts from one.
control::DeathT report_death(const Worker& worker, const control::ExitedT& exit,
                             const WorkerView* view, uint64_t step);

std::string describe_growth(const Worker& worker);

// An entry of the "workers" list in the statistics.
Value worker_stats(const Worker& worker, const WorkerView& view);

}  // namespace envring::server
