#include "shared/data_plane/segment.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include <boost/interprocess/mapped_region.hpp>

#include "shared/errors.h"

namespace envring {
namespace {

namespace ipc = boost::interprocess;

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// All that mapped_region asks of the thing that it maps.
struct Mappable {
  ipc::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
  int fd;
};

}  // namespace

struct Segment::Region {
  ipc::mapped_region mapping;
};

Fd Segment::create(uint64_t size) {
  Fd fd = make_memfd("envring-segment");
  if (ftruncate(fd.get(), static_cast<off_t>(size)) != 0) throw_errno("sizing the segment");
  if (fcntl(fd.get(), F_ADD_SEALS, kSeals) != 0) throw_errno("sealing the segment");
  return fd;
}

Segment::Segment(int fd, uint64_t size) : region_(std::make_unique<Region>()) {
  struct stat info{};
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals) throw ProtocolError("the segment is not sealed");
  if (fstat(fd, &info) != 0 || std::cmp_not_equal(info.st_size, size)) {
    throw ProtocolError("the segment does not have the size that its layout needs");
  }
  try {
    region_->mapping = ipc::mapped_region(Mappable{fd}, ipc::read_write, 0, size);
  } catch (const ipc::interprocess_exception& error) {
    throw TooLarge(std::string("the pool's memory cannot be mapped: ") + error.what());
  }
  data_ = static_cast<char*>(region_->mapping.get_address());
}

Segment::Segment(Segment&& other) noexcept = default;
Segment& Segment::operator=(Segment&& other) noexcept = default;
Segment::~Segment() = default;

}  // namespace envring
