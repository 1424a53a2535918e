// Native envs over a real segment, with no worker process around them.
#pragma once

#include <memory>
#include <string>

#include "server/worker/native_envs.h"
#include "shared/recipe.h"

namespace envring {

inline std::shared_ptr<Batch> build_in_process(worker::NativeEnvs& envs, const std::string& id,
                                               const Value& kwargs, uint32_t num_envs) {
  control::CreateT request;
  set_recipe(request, id, kwargs);
  control::BuildT build;
  build.end = num_envs;
  build.recipe = request.recipe;
  control::ShapeT shape;
  shape.num_envs = num_envs;
  shape.spaces = std::move(envs.build(build).body.AsBuilt()->spaces);
  control::WorkerShapeT& worker =
      *shape.workers.emplace_back(std::make_unique<control::WorkerShapeT>());
  worker.end = num_envs;
  worker.lanes = 1;
  auto batch =
      std::make_shared<Batch>(shape, Batch::create_segment(shape).get(), make_memfd("spill"));
  envs.bind(batch, shape);
  return batch;
}

}  // namespace envring
