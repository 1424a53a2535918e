// A C++20 layer over the plug-in ABI: write a class for one env, and get a plug-in.
//
//   class MyEnv {
//    public:
//     explicit MyEnv(envring::env::Fields kwargs);
//     envring::env::Spec spec() const;
//     void reset(envring::env::Io& io, envring::env::Fields options);
//     void step(envring::env::Io& io);
//     // The rest is optional.
//     void state(envring::env::State& state);                 // snapshots
//     void parameters(envring::env::Parameters& parameters);  // domain randomisation
//     void render(std::span<uint8_t> rgb);                    // video
//     void prepare() noexcept;                                // see below
//   };
//   ENVRING_PLUGIN(MyEnv)
//
// <envring/env_parts.hpp> declares Fields, Spec, Io, State and Parameters.
//
// An exception fails the call for that env alone. std::invalid_argument becomes a ValueError.
//
// prepare() does the first part of a step, and runs for a whole range of envs before step() runs
// for any of them. Moving the calls to libm there speeds up an env whose step takes nanoseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "envring/env_parts.hpp"

namespace envring::env {
namespace internal {

template <class Env>
class Batch {
 public:
  static envring_plugin table() {
    envring_plugin table{ENVRING_ABI_VERSION,
                         sizeof(envring_plugin),
                         create,
                         destroy,
                         reset,
                         step,
                         nullptr,
                         nullptr,
                         nullptr,
                         nullptr};
    if constexpr (requires { &Env::state; }) {
      table.save = [](void* batch, uint32_t env) { state(batch, env, nullptr); };
      table.load = state;
    }
    if constexpr (requires { &Env::parameters; }) table.parameters = parameters;
    if constexpr (requires { &Env::render; }) table.render = render;
    return table;
  }

  // Only the built-in envs use these two, and they are no part of the ABI.
  static Env& at(void* pointer, uint32_t index) {
    return static_cast<Batch*>(pointer)->envs_[index];
  }
  static void rebuild(void* pointer, uint32_t index, const envring_fields* kwargs) {
    with_env(pointer, index,
             [&](Batch& batch, Env& env) { env = Env(Fields(batch.host_, kwargs)); });
  }

 private:
  // No exception may cross the C ABI.
  template <class Body>
  static bool guarded(const envring_host* host, uint32_t env, const Body& body) {
    try {
      body();
      return true;
    } catch (const std::invalid_argument& error) {
      host->fail(host, env, 1, error.what());
    } catch (const std::exception& error) {
      host->fail(host, env, 0, error.what());
    } catch (...) {
      host->fail(host, env, 0, "the env threw something that is not a std::exception");
    }
    return false;
  }

  template <class Body>
  static void with_env(void* pointer, uint32_t env, const Body& body) {
    Batch& batch = *static_cast<Batch*>(pointer);
    guarded(batch.host_, env, [&] { body(batch, batch.envs_[env]); });
  }

  static envring_space flatten(const Space& space) {
    envring_space flat{space.type,
                       space.choices,
                       static_cast<uint32_t>(space.shape.size()),
                       {},
                       space.low.empty() ? nullptr : space.low.data(),
                       space.high.empty() ? nullptr : space.high.data()};
    std::copy_n(space.shape.begin(), std::min<size_t>(flat.ndim, ENVRING_MAX_DIMS), flat.shape);
    return flat;
  }

  void add(const envring_fields* kwargs, bool new_kwargs) {
    const Env& env = envs_.emplace_back(Fields(host_, kwargs));
    if (!new_kwargs) return;
    const Spec spec = env.spec();
    if (envs_.size() == 1) spec_ = spec;
    if (spec.observation.shape != spec_.observation.shape || spec.action != spec_.action) {
      throw std::invalid_argument("its kwargs give it other spaces than env 0 has");
    }
  }

  static void* create(const envring_host* host, uint32_t num_envs,
                      const envring_fields* const* kwargs, envring_spec* spec) {
    auto batch = std::make_unique<Batch>();
    batch->host_ = host;
    if (!guarded(host, 0, [&] { batch->envs_.reserve(num_envs); })) return nullptr;
    for (uint32_t env = 0; env < num_envs; ++env) {
      const bool new_kwargs = env == 0 || kwargs[env] != kwargs[env - 1];
      if (!guarded(host, env, [&] { batch->add(kwargs[env], new_kwargs); })) return nullptr;
    }
    const Spec& ours = batch->spec_;
    *spec = {flatten(ours.observation), flatten(ours.action), ours.max_episode_steps,
             ours.frame_width,          ours.frame_height,    ours.frames_per_second};
    return batch.release();
  }

  static void destroy(void* batch) {
    const std::unique_ptr<Batch> owned(static_cast<Batch*>(batch));
  }

  static void reset(void* pointer, uint32_t index, const envring_fields* options,
                    const envring_rows* rows) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      Io io(batch.host_, rows, index);
      env.reset(io, Fields(batch.host_, options));
    });
  }

  static void step(void* pointer, uint32_t begin, uint32_t end, const envring_rows* rows) {
    // A copy that no store to a row can alias, so that its pointers stay in registers.
    const envring_rows local = *rows;
    const envring_host* const host = static_cast<Batch*>(pointer)->host_;
    Env* const envs = static_cast<Batch*>(pointer)->envs_.data();
    if constexpr (requires { &Env::prepare; }) {
      for (uint32_t index = begin; index < end; ++index) envs[index].prepare();
    }
    for (uint32_t index = begin; index < end; ++index) {
      guarded(host, index, [&] {
        Io io(host, &local, index);
        envs[index].step(io);
      });
    }
  }

  static void state(void* pointer, uint32_t index, const envring_fields* saved) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      State state(batch.host_, index, saved);
      env.state(state);
    });
  }

  static void parameters(void* pointer, uint32_t index, int purpose, const envring_fields* values) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      Parameters parameters(batch.host_, index, purpose, values);
      env.parameters(parameters);
    });
  }

  static void render(void* pointer, uint32_t index, uint8_t* rgb) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      env.render({rgb, size_t{3} * batch.spec_.frame_width * batch.spec_.frame_height});
    });
  }

  const envring_host* host_ = nullptr;
  std::vector<Env> envs_;
  Spec spec_;
};

}  // namespace internal

template <class Env>
const envring_plugin* plugin() {
  static const envring_plugin table = internal::Batch<Env>::table();
  return &table;
}

}  // namespace envring::env

#define ENVRING_PLUGIN(Env)                                                   \
  extern "C" const envring_plugin* envring_get_plugin(const char* /*name*/) { \
    return ::envring::env::plugin<Env>();                                     \
  }
