#include "server/daemon/server.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>

#include "shared/system/address.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/log.h"
#include "shared/system/process.h"

namespace envring::server {
namespace {

using control::Fault;

constexpr uint32_t kMaxRequestBytes = 16U << 20;
// A client that has not sent one whole message by then is dropped.
constexpr Nanos kSilenceLimit = 10 * kSecond;

Message refusal(Fault fault, std::string text) { return Message(failure(fault, std::move(text))); }

void turn_away(Fd socket, const std::string& why) {
  log::info("refused a client: " + why);
  try {
    Channel channel(std::move(socket));
    channel.post(Message::event(failure(Fault::Other, why)));
    channel.flush();
  } catch (const PeerGone&) {
    log::debug("it had left already");
  }
}

}  // namespace

Server::Server(EventLoop& loop, ServerOptions options)
    : loop_(loop), options_(std::move(options)), sweeper_(loop), retry_(loop), ender_(loop) {
  sweep();
}

void Server::run(int listener) {
  listener_ = listener;
  listening_.emplace(loop_, listener);
  loop_.on_termination([this] {
    shut_down("the server was stopped by a signal", ending_ ? Patience() : Patience::unattended());
  });
  accept_pending();
  loop_.run();
}

void Server::accept_pending() {
  while (Fd socket{accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (peer_of(socket.get()).uid != geteuid()) {
      turn_away(std::move(socket), "this server belongs to another user");
      continue;
    }
    if (clients_.size() >= options_.max_connections) {
      // Drop the oldest client that never spoke, so that silent clients cannot lock the owner out.
      const auto oldest = std::ranges::min_element(clients_, {}, &Client::silent_since);
      if (oldest->silent_since != kNever) oldest->link->catch_up();
      const auto silent = std::ranges::min_element(clients_, {}, &Client::silent_since);
      if (silent != clients_.end() && silent->silent_since != kNever) drop(*silent, "");
    }
    if (clients_.size() < options_.max_connections) {
      add_client(std::move(socket), !options_.is_private);
    } else {
      turn_away(std::move(socket), "the server is at its limit of " +
                                       std::to_string(options_.max_connections) + " connections");
    }
  }
  // If we are out of descriptors, the listener stays readable, so retry later and do not spin.
  if (errno != EAGAIN) return retry_.after(100 * kMillisecond, [this] { accept_pending(); });
  listening_->when_readable([this] { accept_pending(); });
}

void Server::add_client(Fd socket, bool trusted) {
  Client& client = clients_.emplace_back();
  client.pid = peer_of(socket.get()).pid;
  client.trusted = trusted;
  if (!options_.is_private || !trusted) client.silent_since = now();
  client.link = std::make_unique<Link>(
      loop_, std::move(socket), [this, &client](Message& message) { handle(client, message); },
      [this, &client](const std::string& problem) { drop(client, problem); },
      options_.is_private && trusted ? kMaxMessageBytes : kMaxRequestBytes);
}

void Server::handle(Client& client, Message& message) {
  client.silent_since = kNever;
  if (message.request == 0) throw ProtocolError("a request has no number");
  if (Answer answer = carry_out(client, message)) {
    client.link->answer(message.request, std::move(*answer));
  }
}

Server::Answer Server::carry_out(Client& client, Message& message) {
  switch (message.body.type) {
    case control::Body::Create:
    case control::Body::Attach:
      if (!client.trusted || client.pool != nullptr) break;
      if (ending_) return refusal(Fault::Stopped, "the server is shutting down");
      if (message.body.AsCreate() != nullptr) return create(client, message);
      return attach(client, message);
    case control::Body::Release:
      return release(client, message.request,
                     {from_seconds(message.body.AsRelease()->grace_seconds),
                      from_seconds(message.body.AsRelease()->stuck_seconds)});
    case control::Body::Stop:
      return stop(client, message);
    case control::Body::StartRecorder:
      if (!client.trusted || message.fds.size() != 2) break;
      return start_recorder(client, message);
    case control::Body::Tap:
      if (message.fds.size() != 2) break;
      return tap(message);
    case control::Body::Stats:
      if (client.pool == nullptr) return report();
      [[fallthrough]];
    case control::Body::Restart:
    case control::Body::Trace:
      if (client.pool == nullptr) break;
      client.pool->handle(message);
      return std::nullopt;
    default:
      break;
  }
  throw ProtocolError(std::string("a ") + control::EnumNameBody(message.body.type) +
                      " message is not allowed here");
}

Pool* Server::find(const std::string& name) const {
  for (const Slot& slot : pools_) {
    if (slot.pool->request().name == name && slot.pool->phase() < Pool::Phase::kClosing) {
      return slot.pool.get();
    }
  }
  return nullptr;
}

Pool& Server::add_pool(control::CreateT request, Fd template_socket, Nanos idle_timeout) {
  if (request.num_envs == 0) throw std::invalid_argument("a pool needs at least one env");
  if (request.num_envs > kMaxEnvs) throw TooLarge("a pool of so many envs cannot fit in memory");
  if (request.name.size() > kMaxNameBytes)
    throw std::invalid_argument("a pool's name has at most 128 bytes");
  if (!request.name.empty() && find(request.name) != nullptr) {
    throw std::invalid_argument("there is already a pool called '" + request.name + "'");
  }
  if (pools_.size() >= options_.max_pools) {
    throw std::runtime_error("the server is at its limit of " + std::to_string(options_.max_pools) +
                             " pools. End one with `envring stop NAME`, or raise max_pools.");
  }
  Process process;
  if (!template_socket) {
    auto [ours, theirs] = make_socket_pair();
    using Command = std::vector<std::string>;
    process = Process::spawn(request.use_python
                                 ? Command{options_.python, "-m", "envring._server"}
                                 : Command{beside_this_program("envring-worker"), "--template"},
                             std::array{theirs.get()});
    template_socket = std::move(ours);
  }
  // The slot is made first, so that the callback can name it, and listed only once it has a pool.
  std::list<Slot> made(1);
  Slot& slot = made.front();
  slot.idle_timeout = idle_timeout;
  slot.pool =
      std::make_unique<Pool>(loop_, std::move(request), std::move(template_socket),
                             std::move(process), [this, &slot] { on_closed(slot.pool.get()); });
  pools_.splice(pools_.end(), made);
  return *slot.pool;
}

Server::Answer Server::create(Client& client, Message& message) {
  try {
    client.pool =
        &add_pool(std::move(*message.body.AsCreate()),
                  message.fds.empty() ? Fd() : std::move(message.fds[0]), options_.idle_timeout);
  } catch (const std::invalid_argument& error) {
    return refusal(Fault::BadInput, error.what());
  } catch (const TooLarge& error) {
    return refusal(Fault::NoMemory, error.what());
  } catch (const std::exception& error) {
    return refusal(Fault::Other, error.what());
  }
  client.pool->attach(*client.link, message.request, client.pid, true);
  return std::nullopt;
}

Server::Answer Server::attach(Client& client, const Message& message) {
  const control::AttachT& request = *message.body.AsAttach();
  const std::string called = "'" + request.name + "'";
  Pool* pool = request.name.empty() ? nullptr : find(request.name);
  if (pool == nullptr) {
    std::string names;
    for (const Slot& slot : pools_) names += (names.empty() ? "" : ", ") + slot.pool->title();
    return refusal(Fault::NoSuchPool,
                   "the daemon has no pool called " + called +
                       ". It has: " + (names.empty() ? "none" : names) +
                       ". If its config has that pool, its log says why that ended.");
  }
  if (!request.settings.empty() && request.settings != pool->request().settings) {
    return refusal(
        Fault::BadInput,
        "the pool " + called + " exists with other settings.\n  It has:    " +
            pool->request().settings + "\n  You asked: " + request.settings +
            "\nUse another name, take it as it is with attach(), or end it with `envring stop " +
            request.name + "`.");
  }
  // The pool's trainer may have died a moment ago, so read its socket first.
  const auto holder = std::ranges::find(clients_, pool, &Client::pool);
  if (holder != clients_.end()) holder->link->catch_up();
  if (pool->held()) {
    const pid_t pid = pool->trainer_pid();
    std::string command = read_file("/proc/" + std::to_string(pid) + "/cmdline").substr(0, 80);
    std::ranges::replace_if(command, [](char c) { return c < ' '; }, ' ');
    command.erase(command.find_last_not_of(' ') + 1);
    return refusal(
        Fault::Other,
        "the pool " + called + " is held by " +
            (pid == 0 ? "a trainer in another PID namespace"
                      : "pid " + std::to_string(pid) + " (" + command + ")") +
            ". One trainer holds a pool at a time: close that one, or use another name.");
  }
  log::info(pool->title() + ": held by pid " + std::to_string(client.pid));
  client.pool = pool;
  pool->attach(*client.link, message.request, client.pid, false, request.renews);
  return std::nullopt;
}

Server::Answer Server::release(Client& client, uint64_t request, Patience patience) {
  if (client.pool != nullptr) client.pool->detach();
  Pool* pool = client.pool != nullptr ? std::exchange(client.pool, nullptr) : client.awaited;
  if (pool == nullptr || !pool->request().name.empty()) return Message(control::DoneT());
  client.awaited = pool;
  client.awaited_by = request;
  pool->close(patience);
  return std::nullopt;
}

Server::Answer Server::stop(Client& client, const Message& message) {
  const std::string& name = message.body.AsStop()->name;
  if (name.empty()) {
    // The client learns that all is over when its socket closes.
    shut_down("the server was stopped with `envring stop`", Patience::unattended());
    return Message(control::DoneT());
  }
  Pool* pool = find(name);
  if (pool == nullptr) return refusal(Fault::NoSuchPool, "there is no pool called '" + name + "'");
  client.awaited = pool;
  client.awaited_by = message.request;
  pool->close(Patience::unattended(),
              failure(Fault::Stopped, "the pool was stopped with `envring stop`"));
  return std::nullopt;
}

Message Server::start_recorder(Client& client, const Message& message) {
  try {
    client.recorder = Process::spawn({beside_this_program("envring-recorder")},
                                     std::array{message.fds[0].get(), message.fds[1].get()});
  } catch (const std::system_error& error) {
    return refusal(Fault::Other, error.what());
  }
  return Message(control::DoneT());
}

Message Server::tap(Message& message) const {
  Pool* pool = find(message.body.AsTap()->name);
  Message event = Message::event(*message.body.AsTap());
  event.fds = std::move(message.fds);
  if (pool != nullptr && pool->tell(std::move(event))) return Message(control::DoneT());
  return refusal(Fault::Other, "no trainer is stepping that pool, so there is nothing to record");
}

Message Server::report() const {
  Value pools = Value::list();
  for (const Slot& slot : pools_) pools.append(slot.pool->stats());
  control::ReportT answer;
  answer.value =
      Value::dict().set("pid", Value::integer(getpid())).set("pools", pools).encode_for_message();
  return Message(std::move(answer));
}

void Server::drop(Client& client, const std::string& problem) {
  if (!problem.empty()) {
    log::info("dropped the client with pid " + std::to_string(client.pid) + ": " + problem);
    client.link->send(Message::event(failure(Fault::Other, problem)));
  }
  release(client, 0, Patience::unattended());
  if (client.recorder.pid() != 0) finishing_.push_back(std::move(client.recorder));
  const bool was_ours = options_.is_private && client.trusted;
  clients_.remove_if([&](const Client& other) { return &other == &client; });
  if (was_ours) shut_down("the trainer is gone", Patience::unattended());
}

void Server::on_closed(Pool* pool) {
  log::info(pool->title() + ": closed");
  for (Client& client : clients_) {
    if (client.pool == pool) client.pool = nullptr;
    if (client.awaited != pool) continue;
    client.awaited = nullptr;
    client.link->answer(client.awaited_by, Message(control::DoneT()));
  }
  finishing_.push_back(pool->take_lingering());
  pools_.remove_if([&](const Slot& slot) { return slot.pool.get() == pool; });
  stop_if_done();
}

void Server::shut_down(const std::string& why, Patience patience) {
  if (!std::exchange(ending_, true)) log::info("shutting down: " + why);
  end_by_ = std::min(end_by_, now() + patience.grace + kLongWait);
  for (const Slot& slot : pools_) slot.pool->close(patience, failure(Fault::Stopped, why));
  stop_if_done();
}

void Server::stop_if_done() {
  finishing_.remove_if([](Process& process) { return process.wait(0); });
  if (!ending_ || !pools_.empty()) return;
  if (finishing_.empty() || now() > end_by_) return loop_.stop();
  ender_.after(2 * kMillisecond, [this] { stop_if_done(); });
}

void Server::sweep() {
  for (auto client = clients_.begin(); client != clients_.end();) {
    Client& current = *client++;
    if (current.awaited != nullptr) current.link->send(Message::event(control::PulseT()));
    if (now() - current.silent_since > kSilenceLimit)
      drop(current, "it sent nothing for 10 seconds");
  }
  for (const Slot& slot : pools_) {
    Pool& pool = *slot.pool;
    if (pool.held() || pool.phase() != Pool::Phase::kReady ||
        now() - pool.idle_since() < slot.idle_timeout)
      continue;
    log::info(pool.title() + ": idle for too long");
    pool.close(Patience::unattended());
  }
  stop_if_done();
  sweeper_.after(500 * kMillisecond, [this] { sweep(); });
}

std::string default_python() {
  // The program is in PREFIX/lib/pythonX.Y/site-packages/envring.
  const std::filesystem::path versioned =
      std::filesystem::path(beside_this_program("")).parent_path().parent_path().parent_path();
  const std::filesystem::path python =
      versioned.parent_path().parent_path() / "bin" / versioned.filename();
  return versioned.filename().string().starts_with("python") && std::filesystem::exists(python)
             ? python.string()
             : "python3";
}

}  // namespace envring::server
