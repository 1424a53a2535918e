#include "client/bindings/snapshots.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/src/saving/restore.h"
#include "client/src/saving/snapshot.h"
#include "proto/snapshot.h"
#include "shared/python/objects.h"

namespace envring::python {
namespace {

ObjectCodec content_codec() {
  const nb::module_ pickling = nb::module_::import_("envring._shared.pickling");
  return {pickling.attr("to_trainer").attr("dumps"), pickling.attr("loads")};
}

Value from_object(nb::handle content) { return Value::decode(content_codec().encode(content)); }

nb::object to_object(const Value& content) { return content_codec().decode(content.encode()); }

}  // namespace

void bind_snapshots(nb::module_& module) {
  // It empties `content`, so that a large state is in memory only twice.
  module.def("pack_snapshot", [](nb::dict& content, size_t room) {
    std::string snapshot(sizeof(SnapshotHeader), '\0');
    snapshot.reserve(room);
    content_codec().write(snapshot, content);
    content.clear();
    client::write_snapshot_header(snapshot);
    return bytes_of(snapshot);
  });
  module.def("open_snapshot", [](const nb::bytes& snapshot, bool allow_pickle) {
    return to_object(client::open_snapshot(view_of(snapshot), allow_pickle));
  });
  module.def("restore_into", [](const nb::callable& save, const nb::callable& load, bool same_step,
                                const nb::dict& content) {
    return client::restore_into({[&] { return from_object(save()); },
                                 [&](const Value& some) { load(to_object(some)); }, same_step},
                                from_object(content));
  });
}

}  // namespace envring::python
