// A real segment with no process on either side of it.
#pragma once

#include <memory>
#include <vector>

#include "control_generated.h"
#include "shared/data_plane/batch.h"

namespace envring {

// It has a worker of each size, with that many lanes.
inline Batch batch_of(const std::vector<uint32_t>& sizes, uint32_t lanes) {
  control::ShapeT shape;
  shape.spaces = std::make_unique<control::SpacesT>();
  shape.spaces->action = std::make_unique<control::LeafT>();
  for (const uint32_t size : sizes) {
    auto& worker = *shape.workers.emplace_back(std::make_unique<control::WorkerShapeT>());
    worker.begin = shape.num_envs;
    worker.end = shape.num_envs += size;
    worker.lanes = lanes;
  }
  return {shape, Batch::create_segment(shape).get(), make_memfd("spill")};
}

}  // namespace envring
