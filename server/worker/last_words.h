// Makes a native worker write its stack to a file when it crashes or is asked to.
#pragma once

namespace envring::worker {

// `fd` must stay open.
void install_last_words(int fd);

}  // namespace envring::worker
