// Any bytes on a control socket give a message or an error, and so does all that a message holds.
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "client/src/recovery/supervisor.h"
#include "shared/data_plane/batch.h"
#include "shared/system/channel.h"
#include "shared/values/fields.h"
#include "shared/values/recipe.h"

namespace envring {
namespace {

void use(const Message& message) {
  if (const control::CreateT* create = message.body.AsCreate()) {
    const Value recipe = Value::decode(create->recipe);
    const envring_fields fields(recipe);
    control::CreateT again;
    set_recipe(again, "Any-v0", recipe);
    if (Value::decode(again.recipe).get("kwargs") != recipe) std::abort();
  }
  const control::EventT* event = message.body.AsEvent();
  if (const control::DeathT* died = event != nullptr ? event->news.AsDeath() : nullptr) {
    client::Supervisor supervisor({{control::Role::Python, 0, 1}, {control::Role::Python, 1, 2}},
                                  died->was_idle);
    supervisor.on_death(died->worker, *died);
    supervisor.check();
  }
  const control::ServeT* serve = message.body.AsServe();
  if (serve != nullptr && serve->shape && serve->shape->num_envs < 1000) {
    const Batch batch(*serve->shape, Batch::create_segment(*serve->shape).get(), Fd());
  }
}

// Few random inputs are valid FlatBuffers, so the input is also tried as a change to valid ones.
std::vector<uint8_t> patched(const Message& message, std::span<const uint8_t> input) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(
      control::CreateEnvelope(builder, 1, message.body.type, message.body.Pack(builder)));
  std::vector<uint8_t> bytes(builder.GetBufferPointer(),
                             builder.GetBufferPointer() + builder.GetSize());
  for (size_t i = 0; i + 1 < input.size() && i < 16; i += 2)
    bytes[input[i] % bytes.size()] = input[i + 1];
  return bytes;
}

Message a_serve() {
  control::ServeT serve;
  serve.shape = std::make_unique<control::ShapeT>();
  control::LeafT leaf;
  leaf.kind = control::SpaceKind::Box;
  leaf.type = ENVRING_FLOAT32;
  leaf.shape = {2, 3};
  serve.shape->num_envs = 2;
  serve.shape->spaces = std::make_unique<control::SpacesT>();
  serve.shape->spaces->observation.push_back(std::make_unique<control::LeafT>(leaf));
  serve.shape->spaces->action = std::make_unique<control::LeafT>(leaf);
  control::WorkerShapeT& worker =
      *serve.shape->workers.emplace_back(std::make_unique<control::WorkerShapeT>());
  worker.end = worker.lanes = 2;
  return Message(std::move(serve));
}

template <class Body>
void allowing_errors(const Body& body) {
  try {
    body();
  } catch (const std::runtime_error&) {
    return;
  }
}

void fuzz(std::span<const uint8_t> input) {
  allowing_errors([&] {
    auto [ours, theirs] = make_socket_pair();
    if (write(theirs.get(), input.data(), input.size()) < 0) std::abort();
    theirs.reset();
    for (Channel channel(std::move(ours));;) use(channel.receive());
  });
  allowing_errors([&] { use(Message::parse(input)); });
  allowing_errors([&] { use(Message::parse(patched(a_serve(), input))); });
  const Message event = Message::event(death(control::Cause::Killed, "it was killed"));
  allowing_errors([&] { use(Message::parse(patched(event, input))); });
  control::CreateT create;
  create.recipe.assign(input.begin(), input.end());
  allowing_errors([&] { use(Message(create)); });
  allowing_errors([&] { use(Message::parse(patched(Message(create), input))); });
}

}  // namespace
}  // namespace envring

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  envring::fuzz({data, size});
  return 0;
}
