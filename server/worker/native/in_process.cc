#include "server/worker/native/in_process.h"

#include <stdexcept>
#include <utility>

#include "shared/values/recipe.h"

namespace envring::worker {

InProcess::InProcess(const std::string& id, const Value& kwargs, uint32_t num_envs) {
  control::CreateT request;
  set_recipe(request, id, kwargs);
  control::BuildT build;
  build.end = num_envs;
  build.recipe = std::move(request.recipe);
  Message answer = envs_.build(build);
  control::BuiltT* built = answer.body.AsBuilt();
  if (built == nullptr) throw std::runtime_error(answer.body.AsFailure()->text);

  shape_.num_envs = num_envs;
  shape_.spaces = std::move(built->spaces);
  control::WorkerShapeT& worker =
      *shape_.workers.emplace_back(std::make_unique<control::WorkerShapeT>());
  worker.role = control::Role::Native;
  worker.end = num_envs;
  worker.lanes = 1;
  batch_ = std::make_shared<Batch>(shape_, Batch::create_segment(shape_).get(),
                                   make_memfd("envring-spill"));
  envs_.bind(batch_, shape_);
  driver_.emplace(envs_, *batch_, *batch_->workers[0].lanes[0].block, 0);
}

}  // namespace envring::worker
