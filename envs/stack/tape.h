// Notes each step of an env whose simulator hides state, so that a snapshot can replay them:
// envring._stack.Tape. Whatever is about to step such an env calls note().
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "envs/stack/layer.h"

namespace envring::stack {

class Tape {
 public:
  // As ROW in envring._envs.saving.journals.
  struct Row {
    std::array<uint64_t, 4> stream;  // PCG64's state and increment, each with its low half first
    std::array<uint32_t, 2> spare;   // whether PCG64 has 32 bits left over, and those bits
    std::array<double, 4> action;
    uint32_t type;  // the action's type in envring/env.h, or ENVRING_NO_TYPE if it has no row
    uint32_t size;  // zero for a scalar
  };

  // A Row is added for each step. Before that, `listener(core, "step", action, fits)` is called if
  // the action does not fit a Row, if a watched attribute is another object, or at `most` rows.
  Tape(nb::handle core, size_t most, nb::object listener);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  // note() and tell() do nothing for an object with no tape.
  static void note(nb::handle core, nb::handle action);
  static void tell(nb::handle core, const nb::args& event);

  size_t steps() const { return rows_.size(); }
  nb::bytes rows() const;
  void set_rows(const nb::bytes& rows);
  void watch(const nb::dict& attributes);

 private:
  struct Watch {
    nb::object name, value;
    Py_ssize_t place = 0;
  };

  static Tape* of(nb::handle core);
  void add(nb::handle action);
  bool watches_hold(nb::handle attributes);
  void read_stream(nb::handle generator, Row& row);

  nb::handle core_;  // borrowed: the tape's owner holds the env
  std::vector<Row> rows_;
  std::vector<Watch> watches_;
  size_t most_;
  nb::object listener_, generator_;
  const void* stream_ = nullptr;  // null unless `generator_` has a PCG64
};

}  // namespace envring::stack
