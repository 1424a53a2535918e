#include "client/bindings/xla/port.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/bindings/handle.h"
#include "client/bindings/xla/dense.h"
#include "client/bindings/xla/interrupts.h"

namespace envring::python {
namespace {

using xla::Buffer;
using xla::Buffers;

enum class Request : uint8_t { kReset, kSend, kRecv, kStep };

// Does a request in C++ if it can, and else has `host`, an envring.jax._host.Host, do it.
class Port {
 public:
  Port(nb::object host, nb::object handle, std::vector<xla::DenseWriter::Path> infos)
      : host_(std::move(host)),
        owner_(std::move(handle)),
        handle_(nb::cast<Handle*>(owner_)),
        writer_(std::move(infos)) {}
  // XLA's thread may be the last to let go.
  ~Port() {
    const nb::gil_scoped_acquire gil;
    host_.reset();
    owner_.reset();
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  // It is called without the GIL. Returns the description of any failure.
  std::string serve(Request request, Buffers arguments, Buffers results) {
    const std::scoped_lock lock(mutex_);
    try {
      xla::check_interrupt();
      if (request == Request::kReset) reset(arguments, results);
      if (request == Request::kSend || request == Request::kStep) send(arguments);
      if (request == Request::kRecv || request == Request::kStep) recv(results);
      return "";
    } catch (...) {
      return describe(std::current_exception());
    }
  }

 private:
  std::string describe(const std::exception_ptr& thrown) const {
    const nb::gil_scoped_acquire gil;
    try {
      const auto fail = [thrown] { std::rethrow_exception(thrown); };
      return nb::cast<std::string>(host_.attr("describe_failure")(nb::cpp_function(fail)));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_KeyboardInterrupt)) throw;
    }
    PyErr_SetInterrupt();  // XLA cannot pass it on, so Python must raise it again afterwards
    return "Ctrl-C has ended this run";
  }

  void reset(Buffers arguments, Buffers results) {
    is_sent_ = false;
    const std::span mask(arguments[0]->data, arguments[0]->elements());
    const auto write = [&](client::Session& session) {
      for (const Buffer* info : results.subspan(session.batch().observations.size()))
        std::fill_n(info->data, info->elements() * size_of_type(info->type), 0);
      return xla::DenseWriter::write_observations(session.batch(), results);
    };
    const bool is_empty = std::ranges::none_of(mask, std::identity());
    if (!is_empty || handle_ == nullptr || !handle_->read_rows_unattended(write))
      ask("reset", arguments, results);
  }

  void send(Buffers arguments) {
    if (is_sent_) throw Error("recv() must come between send() and the next send() or step()");
    if (handle_ == nullptr || arguments.size() != 1 || !send_rows(*arguments[0]))
      ask("send", arguments, {});
    is_sent_ = true;
  }

  bool send_rows(const Buffer& actions) {
    return handle_->send_unattended([&](client::Session& session) {
      const client::ActionRules& rules = session.action_rules();
      const bool keeps_its_type = actions.type >= ENVRING_FLOAT16;
      const int type = keeps_its_type ? actions.type : session.pool().shape->spaces->action->type;
      rows_.resize(actions.elements());
      if (!rules.takes(type) ||
          rows_.size() != session.batch().actions.elements * session.batch().num_envs ||
          !xla::cast(actions.type, actions.data, type, reinterpret_cast<char*>(rows_.data()),
                     rows_.size()) ||
          !rules.are_in_range(rows_.data(), rows_.size())) {
        return false;
      }
      session.write_actions(type, rows_.data(), session.all_envs());
      return true;
    });
  }

  void recv(Buffers results) {
    if (!std::exchange(is_sent_, false)) throw Error("send() must come before recv()");
    const auto write = [&](client::Session& session) {
      return writer_.write_step(session, results);
    };
    if (handle_ == nullptr || !handle_->receive_unattended(write)) ask("recv", {}, results);
  }

  void ask(const char* method, Buffers arguments, Buffers results) const {
    const nb::gil_scoped_acquire gil;
    const auto arrays_of = [](Buffers buffers, const auto& make) {
      nb::list arrays;
      for (const Buffer* buffer : buffers)
        arrays.append(
            make(*buffer, std::vector<uint64_t>(buffer->dims, buffer->dims + buffer->rank)));
      return arrays;
    };
    // Copies, since a traceback or an env may keep them.
    const nb::list given = arrays_of(arguments, [](const Buffer& buffer, const auto& shape) {
      return copy_array(buffer.type, kNoRows, shape, buffer.data);
    });
    const nb::list taken = arrays_of(results, [](const Buffer& buffer, const auto& shape) {
      return new_array(buffer.type, kNoRows, shape);
    });
    host_.attr("serve")(method, given, taken);
    for (size_t i = 0; const Buffer* buffer : results)
      std::copy_n(data_of(taken[i++]), buffer->elements() * size_of_type(buffer->type),
                  buffer->data);
  }

  nb::object host_;
  nb::object owner_;
  Handle* handle_;  // null if every request needs Python
  xla::DenseWriter writer_;
  std::mutex mutex_;
  std::vector<uint64_t> rows_;
  bool is_sent_ = false;
};

// A compiled program names its port by a number, which is the same in each run of a script. So
// JAX's cache of compiled programs keeps working.
class Registration {
 public:
  explicit Registration(std::shared_ptr<Port> port) {
    static int64_t count = 0;
    const std::scoped_lock lock(mutex());
    ports()[number = ++count] = std::move(port);
  }
  ~Registration() {
    const std::shared_ptr<Port> last = find(number);
    const std::scoped_lock lock(mutex());
    ports().erase(number);
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  static std::shared_ptr<Port> find(int64_t number) {
    const std::scoped_lock lock(mutex());
    const auto found = ports().find(number);
    return found == ports().end() ? nullptr : found->second;
  }

  int64_t number;

 private:
  static std::mutex& mutex() {
    static std::mutex one;
    return one;
  }
  // Never destroyed, since Python is gone by then.
  static std::map<int64_t, std::shared_ptr<Port>>& ports() {
    static auto& all = *new std::map<int64_t, std::shared_ptr<Port>>;  // NOLINT(*-owning-memory)
    return all;
  }
};

// A small program runs in the thread that has called it, which may hold the GIL.
std::string serve(const xla::Frame& frame) {
  xla::RunId run{.context = frame.context};
  frame.api->get_run_id(&run);
  const xla::InRun in_run(run.id);
  const std::shared_ptr<Port> port = Registration::find(frame.attributes.integer(0));
  if (!port) return "this program's envring.jax.Env is gone, or is in another process";
  std::optional<nb::gil_scoped_release> gil;
  if (PyGILState_Check() != 0) gil.emplace();
  const Buffer& token = *frame.results.items[0];
  std::fill_n(token.data, size_of_type(token.type), 0);
  return port->serve(static_cast<Request>(frame.attributes.integer(1)), frame.arguments.rest(),
                     frame.results.rest());
}

// For a program on a GPU, which calls back into Python. The arrays are contiguous.
void serve_arrays(const Registration& self, int request, const nb::list& arguments,
                  const nb::list& results) {
  std::deque<Buffer> buffers;
  std::vector<Buffer*> all;
  for (const nb::handle object : arguments + results) {
    PyArrayObject* array = as_array(object.ptr());
    if (array == nullptr || !PyArray_ISCARRAY(array))
      throw std::invalid_argument("expected arrays");
    all.push_back(&buffers.emplace_back(Buffer{{},
                                               type_of(PyArray_DESCR(array)),
                                               PyArray_BYTES(array),
                                               PyArray_NDIM(array),
                                               PyArray_DIMS(array)}));
  }
  const Buffers given = Buffers(all).first(arguments.size());
  const nb::gil_scoped_release gil;
  const std::string failure =
      Registration::find(self.number)
          ->serve(static_cast<Request>(request), given, Buffers(all).subspan(given.size()));
  if (!failure.empty()) throw Error(failure);
}

void* on_call(const xla::Frame* frame) {
  const auto* question = static_cast<xla::Question*>(frame->head.extension);
  if (question != nullptr && question->kind == xla::Question::kKind) {
    const int minor = frame->api != nullptr ? frame->api->version.minor : 1;
    question->answer->version = {{sizeof(xla::Version)}, 0, minor};
    question->answer->traits = 0;
    return nullptr;
  }
  std::string failure;
  try {
    failure = serve(*frame);
  } catch (const std::exception& error) {
    failure = error.what();
  }
  xla::NewError error{.message = failure.c_str()};
  return failure.empty() ? nullptr : frame->api->make_error(&error);
}

}  // namespace

void bind_port(nb::module_& module) {
  nb::class_<Registration>(module, "Port")
      .def(
          "__init__",
          [](Registration* self, nb::object host, nb::object handle,
             std::vector<xla::DenseWriter::Path> infos) {
            new (self) Registration(
                std::make_shared<Port>(std::move(host), std::move(handle), std::move(infos)));
          },
          nb::arg("host"), nb::arg("handle").none(), nb::arg("infos"))
      .def("serve", &serve_arrays)
      .def_ro("number", &Registration::number);
  module.def("xla_handler", [] { return nb::capsule(reinterpret_cast<void*>(&on_call)); });
}

}  // namespace envring::python
