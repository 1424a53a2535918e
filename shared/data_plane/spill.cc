#include "shared/data_plane/spill.h"

#include <sys/resource.h>

#include <algorithm>

#include "proto/layout.h"
#include "shared/errors.h"
#include "shared/system/fd.h"

namespace envring {
namespace {

bool fits(Region region) {
  constexpr uint64_t kLinkable = kSpillPage << (64 - kExtentBits);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const uint64_t room = std::min<uint64_t>(limit.rlim_cur, kLinkable);
  return region.offset <= room && region.bytes <= room - region.offset;
}

}  // namespace

bool Spill::has_room(uint64_t bytes) const { return fits({end_->load(), bytes}); }

std::optional<Region> Spill::try_take(uint64_t bytes) const {
  Region region{end_->load(), (bytes + kSpillPage - 1) / kSpillPage * kSpillPage};
  do {
    if (!fits(region)) return std::nullopt;
  } while (!end_->compare_exchange_weak(region.offset, region.offset + region.bytes));
  return region;
}

Region Spill::take(uint64_t bytes) const {
  if (const std::optional<Region> region = try_take(bytes)) return *region;
  throw_errno("taking " + std::to_string(bytes) + " more bytes of shared memory", EFBIG);
}

void Spill::give_back(Region region) const {
  if (region.bytes == 0 || !punch_hole(file_, region.offset, region.bytes)) return;
  uint64_t end = region.offset + region.bytes;
  end_->compare_exchange_strong(end, region.offset);
}

}  // namespace envring
