#include "envs/families/mujoco/robot.h"

#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace envring::envs {

namespace {

// A guess at whether OpenBLAS fuses the multiply-adds of a short dot product, which on x86 only its
// kernels for AVX-512 do. Under Python, offsets.py measures it.
bool blas_fuses() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f") != 0;
#else
  return true;
#endif
}

class StoppedClock {
 public:
  using Clock = double (*)();

  explicit StoppedClock(Clock* clock)
      : clock_(clock), real_(std::exchange(*clock, Library::stopped_clock)) {}
  StoppedClock(const StoppedClock&) = delete;
  StoppedClock& operator=(const StoppedClock&) = delete;
  ~StoppedClock() {
    if (real_ != Library::stopped_clock && real_ != nullptr && *clock_ == Library::stopped_clock)
      *clock_ = real_;
  }

 private:
  Clock* clock_;
  Clock real_;
};

}  // namespace

Robot::Robot(const env::Fields& kwargs, const Defaults& defaults)
    : original_(Model::get(kwargs, defaults.xml_file)),
      model_(original_),
      binding_(static_cast<const Binding*>(lent(kwargs, "mujoco.binding"))),
      data_(lent(kwargs, "mujoco.data"), leave_to_lender),
      max_episode_steps_(defaults.max_episode_steps),
      noise_scale_(kwargs.number("reset_noise_scale", defaults.reset_noise_scale)),
      fused_dot_(kwargs.flag("mujoco.fused_dot", blas_fuses())) {
  const double frame_skip = kwargs.number("frame_skip", defaults.frame_skip);
  if (!(frame_skip >= 1 && frame_skip <= 1e6) || frame_skip != std::floor(frame_skip)) {
    throw std::invalid_argument("'frame_skip' must be a positive integer");
  }
  frame_skip_ = static_cast<int>(frame_skip);
  if (!(noise_scale_ >= 0)) throw std::invalid_argument("'reset_noise_scale' must not be negative");

  if (!data_) {
    void* data = nullptr;
    Library::guarded(nullptr, [&] { data = model_->library.make_data(model_->raw()); });
    data_ = {data, model_->library.delete_data};
  }
  if (!data_) throw std::runtime_error("MuJoCo cannot allocate the env's data");
  if (qvel().size() < defaults.min_positions || ctrl().empty()) {
    throw std::invalid_argument("the model has too few joints or actuators for this env");
  }
  initial_qpos_ = kwargs.numbers("init_qpos", {qpos().begin(), qpos().end()});
  initial_qvel_ = kwargs.numbers("init_qvel", {qvel().begin(), qvel().end()});
  start_.resize(2 + qpos().size() + (2 * qvel().size()) + act().size());
}

env::Spec Robot::spec() const {
  Observer counter(nullptr);
  observe(counter);
  std::vector<double> low;
  std::vector<double> high;
  for (size_t i = 0; i < ctrl().size(); ++i) {
    low.push_back(model_->actuator_ctrlrange()[2 * i]);
    high.push_back(model_->actuator_ctrlrange()[(2 * i) + 1]);
  }
  return {env::Space::unbounded<double>(counter.size()), env::Space::box<float>(low, high),
          max_episode_steps_};
}

void Robot::state(env::State& state) {
  if (state.loading()) {
    Library::guarded(nullptr, [&] { model_->library.reset_data(model_->raw(), data_.get()); });
  }
  const std::string simulator = std::string("MuJoCo ") + model_->library.version();
  state.simulator(simulator);
  // The checksum's key names the version, since another version compiles the same model
  // differently.
  const std::string model = "model of " + simulator;
  if (original_->checksum && (!state.loading() || state.has(model.c_str()))) {
    uint32_t checksum = *original_->checksum;
    state(model.c_str(), checksum);
    if (checksum != original_->checksum)
      throw std::invalid_argument("the saved env has another MuJoCo model");
  }
  state("time", model_->offsets.time.within(data_.get()));
#define ENVRING_FIELD(name, ...) state(#name, name());
  ENVRING_MJ_STATE(ENVRING_FIELD)
  ENVRING_MJ_POSES(ENVRING_FIELD)
#undef ENVRING_FIELD
  // No later step depends on the fields below, so a snapshot may lack them.
  if (state.loading()) start_[0] = 0;
  if (state.loading() && !state.has("start")) return;
  state("start", std::span(start_));
#define ENVRING_FIELD(name, ...) state(#name, name());
  ENVRING_MJ_OUTPUTS(ENVRING_FIELD)
#undef ENVRING_FIELD
}

void Robot::parameters(env::Parameters& parameter) {
  Model::Physics physics = model_->physics();
  parameter("body_mass", physics.mass, kLeastMass);
  parameter("body_inertia", physics.inertia, 0);
  parameter("geom_friction", physics.friction, 0);
  parameter("gravity", physics.gravity);
  // Always derive the model from the original, so that it depends on the values and not on their
  // history.
  if (!parameter.changed()) return;
  model_ = physics == original_->physics() ? original_ : original_->with(physics, data_.get());
}

void Robot::write_observation(const env::Io& io) const {
  Observer out(io.observation<double>());
  observe(out);
}

void Robot::clear(const env::Io& io) {
  Library::guarded(&io, [&] { model_->library.reset_data(model_->raw(), data_.get()); });
  start_[0] = 0;
  std::ranges::copy(initial_qpos_, qpos().begin());
  std::ranges::copy(initial_qvel_, qvel().begin());
}

void Robot::settle(const env::Io& io) {
  Library::guarded(&io, [&] { model_->library.forward(model_->raw(), data_.get()); });
  write_observation(io);
}

void Robot::scatter(const env::Io& io, Noise velocity) {
  clear(io);
  for (double& value : qpos()) value += io.uniform(-noise_scale_, noise_scale_);
  for (double& value : qvel()) {
    value += velocity == Noise::kNormal ? noise_scale_ * io.normal()
                                        : io.uniform(-noise_scale_, noise_scale_);
  }
  settle(io);
}

void Robot::simulate(const env::Io& io, bool contacts) {
  const std::span<double> controls = ctrl();
  for (size_t i = 0; i < controls.size(); ++i) controls[i] = io.action(i);
  if (binding_ != nullptr) {
    const StoppedClock stopped(model_->library.clock);
    if (!binding_->advance(frame_skip_)) throw std::runtime_error("MuJoCo's step has failed");
    if (contacts || !binding_->is_sealed())
      model_->library.contact_forces(model_->raw(), data_.get());
    return write_observation(io);
  }
  start_[0] = frame_skip_;
  auto out = start_.begin() + 1;
  for (const auto part :
       {model_->offsets.time.within(data_.get()), qpos(), qvel(), act(), qacc_warmstart()}) {
    out = std::ranges::copy(part, out).out;
  }
  Library::guarded(&io, [&] {
    for (int i = 0; i < frame_skip_; ++i) model_->library.step(model_->raw(), data_.get());
    if (contacts) model_->library.contact_forces(model_->raw(), data_.get());
  });
  write_observation(io);
}

size_t Robot::body(const std::string& name) const {
  const int id = model_->library.name_to_id(model_->raw(), model_->offsets.body_type, name.c_str());
  if (id < 0) throw std::invalid_argument("the model has no body called '" + name + "'");
  return id;
}

double Robot::norm(std::span<const double> values) const {
  double dot = 0;
  for (const double value : values)
    dot = fused_dot_ ? std::fma(value, value, dot) : dot + (value * value);
  return std::sqrt(dot);
}

bool Robot::is_finite() const {
  const auto finite = [](double value) { return std::isfinite(value); };
  return std::ranges::all_of(qpos(), finite) && std::ranges::all_of(qvel(), finite);
}

Robot::Vector Robot::offset(size_t to, size_t from) const {
  Vector gap{};
  for (size_t i = 0; i < gap.size(); ++i) gap[i] = xpos()[(3 * to) + i] - xpos()[(3 * from) + i];
  return gap;
}

void Robot::report_place(const env::Io& io, const Point& place, bool with_distance) const {
  io.info("x_position", place[0]);
  io.info("y_position", place[1]);
  if (with_distance) io.info("distance_from_origin", norm(place));
}

void Robot::report_velocity(const env::Io& io, const Point& velocity) {
  io.info("x_velocity", velocity[0]);
  io.info("y_velocity", velocity[1]);
}

}  // namespace envring::envs
