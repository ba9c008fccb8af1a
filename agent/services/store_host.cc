#include "agent/services/store_host.h"

#include <utility>

#include "lib/os/net.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {

void StoreHost::ServeFromCoordinatorPort(Fd connection) {
  if (!on_coordinator_port_) return;
  ++callers_;
  server_->Serve(std::move(connection));
}

absl::StatusOr<int> StoreHost::Open(const v1::Directive::OpenStore& request,
                                    store::Server::TroubleHandler on_trouble) {
  // The protocol names no generation, so only a fresh port keeps out a late worker of the last one.
  const bool share = coordinator_port_ && !request.worker_store() &&
                     (request.generation() == 1 || job_.rendezvous.fixed_store_port);
  absl::StatusOr<Fd> socket = Fd();
  if (!share) {
    // PyTorch's own server listens on every interface, so its port must be free on all.
    const bool loopback = job_.rendezvous.one_node() && !request.worker_store();
    socket = Listen({loopback ? job_.rendezvous.endpoint.host : "", 0});
    if (!socket.ok()) return socket.status();
  }
  Close();
  if (request.worker_store()) return LocalEnd(socket->get()).port;

  absl::Status started = Attempt("cannot start its server", [this] {
    if (!server_) server_.emplace(job_.rendezvous.max_nodes, job_.most_ranks());
  });
  if (!started.ok()) return started;
  server_->Open({request.member_addresses().begin(), request.member_addresses().end()},
                std::move(on_trouble));
  on_coordinator_port_ = share;
  if (share) return *coordinator_port_;
  const auto serve = [this, closed = stores_closed_](Fd client, char) {
    if (closed == stores_closed_) server_->Serve(std::move(client));
  };
  return listener_
      .emplace(
          loop_, *std::move(socket),
          [this, serve](Fd client) { doorway_.Hold(std::move(client), serve); },
          Listener::Options{.on_starved = on_starved_})
      .port();
}

void StoreHost::Close() {
  ++stores_closed_;
  callers_ = 0;
  on_coordinator_port_ = false;
  listener_.reset();
  if (server_) server_->Close();
}

}  // namespace ptlaunch::agent
