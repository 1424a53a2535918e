#include "client/bindings/rules.h"

#include <utility>

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/src/recovery/supervisor.h"
#include "shared/python/leaves.h"
#include "shared/system/channel.h"

namespace envring::python {

using client::ActionRules;
using client::Supervisor;

PyArrayObject* as_rows(const ActionRules& rules, nb::handle actions, size_t count) {
  PyArrayObject* array = as_array(actions.ptr());
  const bool fits = array != nullptr && has_shape(array, rules.shape(), 1) &&
                    PyArray_ISCARRAY_RO(array) && std::cmp_equal(PyArray_DIM(array, 0), count) &&
                    rules.takes(type_of(PyArray_DESCR(array))) &&
                    rules.are_in_range(PyArray_DATA(array), count);
  return fits ? array : nullptr;
}

void bind_rules(nb::module_& module) {
  nb::class_<ActionRules>(module, "ActionRules")
      .def(nb::new_(
          [](nb::handle leaf, bool native) { return ActionRules(*leaf_from(leaf), native); }))
      .def("accept", [](const ActionRules& rules, nb::handle actions, size_t count) {
        return as_rows(rules, actions, count) != nullptr;
      });

  using Ranges = std::vector<std::pair<uint32_t, uint32_t>>;
  nb::class_<Supervisor>(module, "Supervisor")
      .def(nb::new_([](const Ranges& envs, bool restart) {
        std::vector<Supervisor::Post> posts;
        for (const auto& [begin, end] : envs) posts.push_back({control::Role::Python, begin, end});
        return Supervisor(posts, restart);
      }))
      .def("check", &Supervisor::check)
      .def("is_lost",
           [](const Supervisor& self, size_t worker) {
             return self.state(worker) == client::WorkerState::kLost;
           })
      .def("why_lost",
           [](const Supervisor& self, size_t worker) { return self.death(worker).text; })
      .def("on_setback",
           [](Supervisor& self, size_t worker, uint8_t cause, const std::string& text) {
             self.on_setback(worker, death(static_cast<control::Cause>(cause), text));
           })
      .def("on_replacing", &Supervisor::on_replacing)
      .def("on_replaced", &Supervisor::on_replaced)
      .def("on_restored", &Supervisor::on_restored)
      .def("on_steps", &Supervisor::on_steps)
      .def("fail",
           [](Supervisor& self, uint8_t fault, const std::string& text) {
             self.end(client::PoolState::kFailed,
                      failure(static_cast<control::Fault>(fault), text));
           })
      .def("close", [](Supervisor& self) { self.end(client::PoolState::kClosed, {}); });
}

}  // namespace envring::python
