#include "server/worker/python/native_trial.h"

#include <cstring>
#include <stdexcept>

#include "shared/python/leaves.h"
#include "shared/result.h"

namespace envring::worker {

NativeTrial::NativeTrial(const std::string& id, const nb::list& kwargs)
    : codec_(nb::module_::import_("pickle").attr("dumps"), nb::none()),
      envs_(id, Value::decode(codec_.encode(kwargs)), kwargs.size()) {}

nb::tuple NativeTrial::describe() {
  return nb::make_tuple(python::describe_leaf(*envs_.spaces().observation.at(0)),
                        python::describe_leaf(*envs_.spaces().action),
                        codec_.decode(as_text(envs_.facts()))["used_kwargs"]);
}

nb::tuple NativeTrial::reset(uint32_t env, nb::handle seed) {
  if (env >= envs_.batch().num_envs) throw std::invalid_argument("there is no such env");
  envs_.batch().requests.assign(env, codec_.encode(nb::make_tuple(seed, nb::none())));
  const nb::dict info = run(Op::kReset, env);
  return nb::make_tuple(observation(env), info);
}

nb::tuple NativeTrial::step(uint32_t env, nb::handle action) {
  const Batch& batch = envs_.batch();
  const Value given = Value::decode(codec_.encode(action));
  if (env >= batch.num_envs || given.element_count() != batch.actions.elements) {
    throw std::invalid_argument("the action does not fit the native env");
  }
  std::memcpy(batch.actions.row(env), given.data().data(), given.data().size());
  batch.action_types[env] = without_plain(given.type());
  const nb::dict info = run(Op::kStep, env);
  return nb::make_tuple(observation(env), batch.rewards[env], batch.terminated[env] != 0,
                        batch.truncated[env] != 0, info);
}

nb::dict NativeTrial::run(Op op, uint32_t env) {
  envs_.run({env, 1, op, Autoreset::kDisabled});
  std::string buffer;
  const std::string_view record = envs_.batch().results.read(env, buffer);
  if ((envs_.batch().status[env] & kFailed) != 0) throw std::runtime_error(EnvError(record).text);
  const nb::dict info;
  for_each_part(record, [&](Part part, std::string_view values, std::string_view) {
    if (part == Part::kInfoItem) codec_.read_items(values, info);
  });
  return info;
}

nb::object NativeTrial::observation(uint32_t env) const {
  const Column& column = envs_.batch().observations[0];
  return python::copy_array(column.type, python::kNoRows, column.shape, column.row(env));
}

}  // namespace envring::worker
