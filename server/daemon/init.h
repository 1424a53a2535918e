// What a container's first process must do besides its own work.
#pragma once

namespace envring::server {

// Unless this is PID 1, does nothing. Otherwise it returns in a child. The parent passes signals on
// to that, reaps the orphans that the kernel hands it, and exits as the child does.
void leave_init_behind();

}  // namespace envring::server
