#include "launcher/status/handle.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "lib/os/unix_socket.h"
#include "lib/rpc/client.h"

namespace ptlaunch::control {
namespace {

std::string Prefix(std::string_view slurm_job_id) {
  // A socket's name is short and has no spaces, while a variable may hold anything.
  uint64_t number = 0;
  return absl::StrCat(
      "ptlaunch-user-", geteuid(), "-",
      absl::SimpleAtoi(slurm_job_id, &number) ? absl::StrCat("slurm-", number, "-") : "");
}

}  // namespace

HandleServer::HandleServer(EventLoop& loop, const std::string& job_id, uint64_t key,
                           const TlsFiles& tls, std::function<void(absl::Status)> on_starved,
                           std::string_view slurm_job_id) {
  handle_.set_job_id(job_id);
  handle_.set_key(key);
  handle_.set_tls_cert(tls.cert);
  handle_.set_tls_key(tls.key);
  handle_.set_tls_ca(tls.ca);
  handle_.set_waiting_for("the coordinator");
  auto socket = ListenLocally(FreshSocketName(Prefix(slurm_job_id)));
  if (!socket.ok()) {
    on_starved(socket.status());
    return;
  }
  listener_.emplace(
      loop, *std::move(socket),
      [this](Fd caller) {
        const std::string data = Get().SerializeAsString();
        if (PeerOf(caller.get()).uid == geteuid())
          send(caller.get(), data.data(), data.size(), MSG_NOSIGNAL);
      },
      Listener::Options{.on_starved = std::move(on_starved)});
}

void HandleServer::SetCoordinator(const HostPort& address) {
  const std::scoped_lock lock(mutex_);
  handle_.set_address(address.host);
  handle_.set_port(address.port);
  handle_.clear_waiting_for();
}

void HandleServer::SetWaiting(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  handle_.set_waiting_for(reason);
}

v1::Handle HandleServer::Get() const {
  const std::scoped_lock lock(mutex_);
  return handle_;
}

std::vector<v1::Handle> FindHandles(std::string_view slurm_job_id) {
  std::vector<v1::Handle> handles;
  for (const std::string& name : LocalSockets(Prefix(slurm_job_id))) {
    // Anyone can take such a name.
    const Fd socket = ConnectLocally(name);
    v1::Handle handle;
    if (socket && PeerOf(socket.get()).uid == geteuid() &&
        handle.ParseFromFileDescriptor(socket.get()) && handle.key() != 0)
      handles.push_back(std::move(handle));
  }
  return handles;
}

absl::StatusOr<v1::ControlReply> Ask(const v1::Handle& handle, const Tokens& tokens,
                                     v1::ControlRequest request) {
  if (!handle.waiting_for().empty())
    return absl::UnavailableError(absl::StrCat("waiting for ", handle.waiting_for()));
  auto connection = Connect({handle.address(), handle.port()}, absl::Seconds(3));
  if (!connection.ok()) return connection.status();
  request.set_key(handle.key());
  if (!handle.job_id().empty()) request.set_job_id(handle.job_id());
  return rpc::Control(*std::move(connection),
                      {tokens, {handle.tls_cert(), handle.tls_key(), handle.tls_ca()}}, request,
                      absl::Seconds(10));
}

}  // namespace ptlaunch::control
