// envring._core: the protocol's enums, and what both sides' Python asks of the machine.
#include <malloc.h>
#include <sys/mman.h>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "control_generated.h"
#include "proto/layout.h"
#include "shared/errors.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/job_signals.h"
#include "shared/system/machine.h"

namespace {

namespace nb = nanobind;

// A plain IntEnum, so that the other modules take its members as numbers.
template <class Values, class NameOf>
void add_enum(nb::module_& module, const char* name, const Values& values, const NameOf& name_of) {
  const nb::dict members;
  for (const auto value : values) members[name_of(value)] = static_cast<int>(value);
  module.attr(name) = nb::module_::import_("enum").attr("IntEnum")(
      name, members, nb::arg("module") = "envring._core");
}

// The values of Gymnasium's AutoresetMode.
const char* name_of_autoreset(envring::Autoreset mode) {
  if (mode == envring::Autoreset::kNextStep) return "NextStep";
  return mode == envring::Autoreset::kSameStep ? "SameStep" : "Disabled";
}

// conda's Python is built for a glibc with no memfd_create, so its `os` lacks that.
int open_memfd(const char* name) {
  const int fd = memfd_create(name, MFD_CLOEXEC);
  if (fd >= 0) return fd;
  PyErr_SetFromErrno(PyExc_OSError);
  throw nb::python_error();
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace envring;           // NOLINT(google-build-using-namespace)
  using namespace envring::control;  // NOLINT(google-build-using-namespace)
  add_enum(module, "Backend", EnumValuesBackend(), EnumNameBackend);
  add_enum(module, "Call", EnumValuesCall(), EnumNameCall);
  add_enum(module, "Cause", EnumValuesCause(), EnumNameCause);
  add_enum(module, "Fault", EnumValuesFault(), EnumNameFault);
  add_enum(module, "SpaceKind", EnumValuesSpaceKind(), EnumNameSpaceKind);
  add_enum(module, "Autoreset",
           std::array{Autoreset::kNextStep, Autoreset::kSameStep, Autoreset::kDisabled},
           name_of_autoreset);

  module.def("available_memory", &available_memory);
  module.def("return_free_memory", [] { malloc_trim(0); });
  module.def("usable_cores", &usable_cores);
  module.def("open_memfd", &open_memfd);
  module.def("limit_behind", &limit_behind);
  module.def("unattended_grace", [] { return to_seconds(unattended_grace()); });
  module.def("close_timeout", [] {
    const std::optional<Nanos> timeout = close_timeout();
    return timeout ? std::optional(to_seconds(*timeout)) : std::nullopt;
  });
  module.attr("FOREIGN_NAME") = kForeignName;
  module.attr("LINGERING_NAME") = kLingeringName;
  module.attr("JOB_SIGNALS") = std::vector(kJobSignals.begin(), kJobSignals.end());
}
