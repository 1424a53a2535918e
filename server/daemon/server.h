// The server: it owns pools, and answers the clients that create, hold, watch and stop them.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/link.h"
#include "server/daemon/pool.h"

namespace envring::server {

inline constexpr size_t kMaxNameBytes = 128;

// The interpreter into whose environment this program was installed by a wheel, or else PATH's.
std::string default_python();

struct ServerOptions {
  // A private server serves one trainer's one pool, and ends with it. Others may only watch or
  // stop.
  bool is_private = false;
  std::string python = default_python();  // for the templates that the server starts
  uint32_t max_connections = 256;
  uint32_t max_pools = 64;
  Nanos idle_timeout = kNever;  // for pools that trainers name
};

class Server {
 public:
  Server(EventLoop& loop, ServerOptions options);

  // Serves until it has been shut down, by a signal or a client, and every pool has closed.
  void run(int listener);
  // `trusted` marks the trainer that started a private server.
  void add_client(Fd socket, bool trusted);
  // Throws std::invalid_argument.
  Pool& add_pool(control::CreateT request, Fd template_socket, Nanos idle_timeout);

 private:
  struct Client {
    std::unique_ptr<Link> link;
    pid_t pid = 0;
    bool trusted = false;
    Nanos silent_since = kNever;  // kNever once it has spoken
    Pool* pool = nullptr;         // the pool that this client holds
    Process recorder;
    Pool* awaited = nullptr;  // the client gets Done when this pool has closed
    uint64_t awaited_by = 0;  // the number of the request that this Done answers
  };
  struct Slot {
    std::unique_ptr<Pool> pool;
    Nanos idle_timeout = kNever;
  };

  void shut_down(const std::string& why, Patience patience);
  void accept_pending();
  void handle(Client& client, Message& message);
  // The handlers below return the request's answer, unless it is sent later.
  using Answer = std::optional<Message>;
  Answer carry_out(Client& client, Message& message);
  Answer create(Client& client, Message& message);
  Answer attach(Client& client, const Message& message);
  Answer release(Client& client, uint64_t request, Patience patience);
  Answer stop(Client& client, const Message& message);
  static Message start_recorder(Client& client, const Message& message);
  Message tap(Message& message) const;
  Message report() const;
  void drop(Client& client, const std::string& problem);
  void on_closed(Pool* pool);
  void sweep();
  void stop_if_done();
  Pool* find(const std::string& name) const;

  EventLoop& loop_;
  ServerOptions options_;
  std::list<Client> clients_;
  std::list<Slot> pools_;
  // Recorders whose clients have left, which still have a clip to finish, and lingering templates.
  std::list<Process> finishing_;
  int listener_ = -1;
  std::optional<Watch> listening_;
  Timer sweeper_;
  Timer retry_;
  Timer ender_;
  bool ending_ = false;
  Nanos end_by_ = kNever;
};

}  // namespace envring::server
