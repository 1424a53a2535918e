// Sizes and durations as people write them.
#pragma once

#include <cstdint>
#include <string_view>

namespace envring::server {

// These throw std::invalid_argument, with the forms that would do.

// Such as "2GB", "2 GiB" or "1.5g". KB, MB, GB and TB are powers of 1000, and the rest of 1024.
uint64_t parse_bytes(std::string_view text);
// Such as "90s", "10 min" or "2h". A bare number is seconds.
double parse_seconds(std::string_view text);

}  // namespace envring::server
