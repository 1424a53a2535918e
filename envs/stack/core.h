// The lowest layer of a stack: a built-in env that steps in place of Gymnasium's.
#pragma once

#include <string>
#include <vector>

#include "envs/stack/single_env.h"

namespace envring::stack {

// Its settings, from envring._envs.families.built_in:
//   id, kwargs   of the plug-in
//   numbers      (attribute, kwarg) for each of Python's own numbers that a step reads. A new
//                value of the same type is taken over here, since it changes no type in the sums.
//   sequences    the lists and arrays that a step reads, which may be changed in place
class Core : public Layer {
 public:
  bool is_current() override;

 protected:
  explicit Core(const Subject& subject) : Core(subject, value_of(subject.settings["kwargs"])) {}
  Core(const Subject& subject, const Value& kwargs);
  // Called after the native env was rebuilt.
  virtual void on_rebuilt() {}

  SingleEnv env_;

 private:
  struct Number {
    nb::object name;
    nb::object seen;
    const envring_field* field;
    Py_ssize_t place;
  };
  static void append_content(std::string& out, nb::handle sequence);

  nb::handle dict_;
  std::vector<Number> numbers_;
  std::vector<nb::handle> sequences_;
  std::string contents_, scratch_;
  bool broken_ = false;
};

}  // namespace envring::stack
