// What a container's first process must do besides its own work.
#pragma once

namespace envring::server {

// Does nothing unless this process is PID 1. PID 1 forks, and this function returns in the child.
// The parent passes signals on to the child, reaps the orphans that the kernel hands it, and exits
// as the child does.
void leave_init_behind();

}  // namespace envring::server
