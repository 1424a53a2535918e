#include "envs/stack/tape.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>
#include <utility>

#include "envs/stack/numbers.h"
#include "envs/stack/stream.h"

namespace envring::stack {
namespace {

// NumPy's pcg64_state. It has no accessor that is quick enough for every step.
struct Pcg64 {
  const std::array<uint64_t, 4>* words;
  std::array<uint32_t, 2> spare;
};

std::unordered_map<PyObject*, Tape*>& tapes_by_core() {
  // Never freed, since a Tape may end after this library's statics.
  static auto* const tapes = std::make_unique<std::unordered_map<PyObject*, Tape*>>().release();
  return *tapes;
}

void read_action(nb::handle action, Tape::Row& row) {
  int64_t choice = 0;
  const uint8_t type = python::read_scalar(action.ptr(), &choice);
  if (without_plain(type) == ENVRING_INT64 && choice >= 0 && choice < (1 << 30)) {
    row.type = type;
    row.action[0] = static_cast<double>(choice);
    return;
  }
  const std::optional<Numbers> numbers = Numbers::of(action);
  if (!numbers || numbers->shape.size() != 1 || numbers->size > row.action.size()) return;
  row.type = numbers->is_float32() ? ENVRING_FLOAT32 : ENVRING_FLOAT64;
  row.size = static_cast<uint32_t>(numbers->size);
  for (size_t i = 0; i < numbers->size; ++i) row.action[i] = (*numbers)[i];
}

}  // namespace

Tape::Tape(nb::handle core, size_t most, nb::object listener)
    : core_(core), most_(most), listener_(std::move(listener)) {
  tapes_by_core()[core_.ptr()] = this;
}

Tape::~Tape() {
  if (of(core_) == this) tapes_by_core().erase(core_.ptr());
}

Tape* Tape::of(nb::handle core) {
  const auto found = tapes_by_core().find(core.ptr());
  return found != tapes_by_core().end() ? found->second : nullptr;
}

void Tape::note(nb::handle core, nb::handle action) {
  if (Tape* tape = of(core)) tape->add(action);
}

void Tape::tell(nb::handle core, const nb::args& event) {
  if (const Tape* tape = of(core)) tape->listener_(core, *event);
}

nb::bytes Tape::rows() const { return nb::bytes(rows_.data(), rows_.size() * sizeof(Row)); }

void Tape::set_rows(const nb::bytes& rows) {
  rows_.resize(rows.size() / sizeof(Row));
  if (!rows_.empty()) std::memcpy(rows_.data(), rows.data(), rows_.size() * sizeof(Row));
}

void Tape::watch(const nb::dict& attributes) {
  watches_.clear();
  for (const auto [name, value] : attributes)
    watches_.push_back({nb::borrow(name), nb::borrow(value)});
}

bool Tape::watches_hold(nb::handle attributes) {
  return std::ranges::all_of(watches_, [&](Watch& watch) {
    return find(attributes.ptr(), watch.name.ptr(), watch.place) == watch.value.ptr();
  });
}

void Tape::read_stream(nb::handle generator, Row& row) {
  if (!generator.is(generator_)) {
    const nb::object bits = nb::getattr(generator, "bit_generator", nb::none());
    stream_ = nullptr;
    if (bits.type().is(nb::module_::import_("numpy.random").attr("PCG64"))) {
      const auto capsule = nb::cast<nb::capsule>(bits.attr("capsule"));
      stream_ = static_cast<const bitgen_t*>(capsule.data())->state;
    }
    generator_ = nb::borrow(generator);
  }
  if (const auto* stream = static_cast<const Pcg64*>(stream_)) {
    row.stream = *stream->words;
    row.spare = stream->spare;
  }
}

void Tape::add(nb::handle action) {
  Row row{};
  read_action(action, row);
  const nb::object attributes = checked(PyObject_GenericGetDict(core_.ptr(), nullptr));
  const bool fits = row.type != ENVRING_NO_TYPE;
  if (!fits || rows_.size() >= most_ || !watches_hold(attributes)) {
    listener_(core_, "step", action, fits);
  }
  read_stream(Attributes(attributes).get(kGenerator), row);
  rows_.push_back(row);
}

}  // namespace envring::stack
