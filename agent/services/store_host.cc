#include "agent/services/store_host.h"

#include <utility>

#include "lib/os/net.h"

namespace ptlaunch::agent {

void StoreHost::ServeFromCoordinatorPort(Fd connection) {
  if (server_ && on_coordinator_port_) server_->Serve(std::move(connection));
}

absl::StatusOr<int> StoreHost::Open(const v1::Directive::OpenStore& request,
                                    store::Server::TroubleHandler on_trouble) {
  // The protocol names no generation, so only a fresh port keeps out a late worker of the last one.
  const bool share = coordinator_port_ && !request.worker_store() &&
                     (request.generation() == 1 || rendezvous_.fixed_store_port);
  absl::StatusOr<Fd> socket = Fd();
  if (!share) {
    // PyTorch's own server listens on every interface, so its port must be free on all.
    const bool loopback = rendezvous_.one_node() && !request.worker_store();
    socket = Listen({loopback ? rendezvous_.endpoint.host : "", 0});
    if (!socket.ok()) return socket.status();
  }
  Close();
  if (request.worker_store()) return LocalEnd(socket->get()).port;

  store::Server& server = server_ ? *server_ : server_.emplace();
  server.Open({request.member_addresses().begin(), request.member_addresses().end()},
              std::move(on_trouble));
  on_coordinator_port_ = share;
  if (share) return *coordinator_port_;
  return listener_
      .emplace(loop_, *std::move(socket), [&server](Fd client) { server.Serve(std::move(client)); })
      .port();
}

void StoreHost::Close() {
  on_coordinator_port_ = false;
  listener_.reset();
  if (server_) server_->Close();
}

}  // namespace ptlaunch::agent
