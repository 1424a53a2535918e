// Where one model's arrays are in mjModel and mjData.
//
// MuJoCo's struct layout changes between releases, so no env is compiled against it. Under Python
// offsets.py finds the places in the installed MuJoCo. Otherwise they come from the headers of the
// MuJoCo that was installed with envring.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "envring/env.hpp"

// X(name, rows, columns), where `rows` is a size in mjModel.
#define ENVRING_MJ_STATE(X) \
  X(qpos, nq, 1)            \
  X(qvel, nv, 1)            \
  X(act, na, 1)             \
  X(qacc_warmstart, nv, 1)  \
  X(ctrl, nu, 1)
// One sub-step stale after a step. The next reward and the next frame read them as they are.
#define ENVRING_MJ_POSES(X) \
  X(xpos, nbody, 3)         \
  X(xquat, nbody, 4)        \
  X(xmat, nbody, 9)         \
  X(xipos, nbody, 3)        \
  X(ximat, nbody, 9)        \
  X(geom_xpos, ngeom, 3)    \
  X(geom_xmat, ngeom, 9)    \
  X(site_xpos, nsite, 3)    \
  X(site_xmat, nsite, 9)    \
  X(cam_xpos, ncam, 3)      \
  X(cam_xmat, ncam, 9)      \
  X(light_xpos, nlight, 3)  \
  X(light_xdir, nlight, 3)  \
  X(subtree_com, nbody, 3)
#define ENVRING_MJ_OUTPUTS(X) \
  X(cinert, nbody, 10)        \
  X(cvel, nbody, 6)           \
  X(cfrc_ext, nbody, 6)       \
  X(qfrc_actuator, nv, 1)     \
  X(qfrc_constraint, nv, 1)   \
  X(ten_length, ntendon, 1)   \
  X(ten_velocity, ntendon, 1)
#define ENVRING_MJ_DATA(X) ENVRING_MJ_STATE(X) ENVRING_MJ_POSES(X) ENVRING_MJ_OUTPUTS(X)
#define ENVRING_MJ_MODEL(X)  \
  X(qpos0, nq, 1)            \
  X(body_mass, nbody, 1)     \
  X(body_inertia, nbody, 3)  \
  X(geom_friction, ngeom, 3) \
  X(actuator_ctrlrange, nu, 2)

namespace envring::envs {

struct Place {
  size_t offset = 0;
  size_t count = 0;

  // The values of an array that the struct points to.
  std::span<double> behind(void* base) const {
    if (count == 0) return {};
    return {*reinterpret_cast<double**>(static_cast<char*>(base) + offset), count};
  }
  // The values of an array that is inside the struct.
  std::span<double> within(void* base) const {
    return {reinterpret_cast<double*>(static_cast<char*>(base) + offset), count};
  }
};

struct Offsets {
  // From the kwargs of offsets.py: "mujoco.NAME" is (offset, count).
  static Offsets from_kwargs(const env::Fields& kwargs);
  // The functions below throw if envring was built without MuJoCo's headers.
  static Offsets from_headers(const void* model);
  static void clear_frame_size(void* model);
  static std::string bundled_file(const std::string& name);

#define ENVRING_PLACE(name, rows, columns) Place name;
  ENVRING_MJ_DATA(ENVRING_PLACE)
  ENVRING_MJ_MODEL(ENVRING_PLACE)
#undef ENVRING_PLACE
  Place time;         // within mjData
  Place timestep;     // within mjModel
  Place gravity;      // within mjModel
  int body_type = 0;  // mjOBJ_BODY
};

}  // namespace envring::envs
