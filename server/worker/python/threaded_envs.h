// The envs of a Python worker whose threads step them in C++, without the GIL.
//
// An env is *at home* while its Python objects hold its state and take its steps. It is *lent*
// while a native env does. Whatever the native env does not cover brings it home first: a call, an
// unusual action or seed, or a step after the episode's end. Once it has been left alone for some
// steps, it is lent again if envring._envs.stack.lending allows that.
//
// Envs that are all made from one id start out lent, and get objects when they first come home.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "server/worker/native/native_envs.h"
#include "server/worker/python/monitors.h"
#include "server/worker/python/python_envs.h"

namespace envring::worker {

class ThreadedEnvs final : public Envs {
 public:
  explicit ThreadedEnvs(PythonEnvs& python) : python_(python) {}
  ~ThreadedEnvs() override;

  Message build(const control::BuildT& request) override;
  // The Python envs alone, unless the host has chosen threads.
  Envs& built() override { return threads_ ? static_cast<Envs&>(*this) : python_; }
  void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) override;
  void step(const Entry& range) override;
  void reset(uint32_t env, std::string_view request) override;
  void call(uint32_t env, std::string_view request) override;
  Episode& episode(uint32_t env) override {
    return places_[env] == kHome ? python_.episode(env) : native_.episode(env);
  }
  std::vector<Change> take_changes() override { return python_.take_changes(); }
  bool needs_main_thread() const override;
  void on_idle() override;

 private:
  enum Place : uint8_t { kLent, kLentBeforeItsFirstReset, kHome };
  // Lending costs as much as many steps, so an env that keeps coming home waits ever longer.
  struct Wait {
    uint16_t left = 0;
    uint16_t length = 0;
    void lengthen();
  };

  void move(uint32_t env, Place place);
  bool can_all_step_natively(const Entry& range) const;
  // The env's action in a form that a native env takes, or None if the Python env might treat that
  // form differently.
  Value native_action(uint32_t env) const;
  void step_natively(const Entry& range);
  bool try_to_lend(uint32_t env);
  // Needs the GIL. Returns false if that has failed the env's command.
  bool bring_home(uint32_t env, const char* what);

  PythonEnvs& python_;
  nb::object threads_;  // an envring._server.threads.Threads
  NativeEnvs native_;
  std::optional<Monitors> monitors_;
  std::shared_ptr<Batch> batch_;
  std::vector<Place> places_;
  std::vector<Wait> waits_;
  bool frees_the_gil_ = false;       // whether an env does so for most of a step at home
  std::atomic<size_t> at_home_ = 0;  // relaxed: it only tunes which lanes work
  uint64_t choices_ = 0;             // of a Discrete action space
  std::atomic<bool> needs_main_thread_ = false;  // relaxed: the trainer orders a call before a step
};

}  // namespace envring::worker
