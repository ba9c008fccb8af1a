#include "agent/services/worker_socket.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/write.hpp>
#include <cerrno>
#include <utility>

#include "lib/os/process_table.h"
#include "lib/os/shortage.h"
#include "lib/os/unix_socket.h"

namespace ptlaunch::agent {

class WorkerSocket::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(WorkerSocket& owner, uint64_t id, pid_t peer, Fd socket)
      : pid(peer), owner_(owner), id_(id), socket_(owner.loop_.context(), socket.Release()) {}

  void Read() {
    socket_.async_wait(asio::posix::descriptor_base::wait_read,
                       [this, self = shared_from_this()](asio::error_code error) {
                         if (socket_.is_open()) error ? Close() : TakeInput();
                       });
  }

  void Write(const wire::Reply& reply, int attached) {
    output_ = Encode(reply);
    // Nothing has been written to the socket yet, so it has room for the descriptor's byte.
    if (attached >= 0) {
      if (Send(socket_.native_handle(), output_.substr(0, 1), attached) != 1) return Close();
      output_.erase(0, 1);
    }
    asio::async_write(socket_, asio::buffer(output_),
                      [this, self = shared_from_this()](asio::error_code, size_t) {
                        if (socket_.is_open()) Close();
                      });
  }

  // Leaves the owner alone, also in handlers that are still to run.
  void Abandon() {
    asio::error_code ignored;
    std::ignore = socket_.close(ignored);
  }

  pid_t pid;
  std::optional<int> probe_rank;
  std::string input;

 private:
  void TakeInput() {
    const ssize_t size = Receive(socket_.native_handle(), buffer_, attached_);
    if (size < 0 && errno == EAGAIN) return Read();
    if (size <= 0) return Close();
    if (input.size() <= wire::kMaxRequest) input.append(buffer_.data(), size);
    if (probe_rank || asked_) return Read();
    if (const auto body = wire::Body(input)) return Take(wire::DecodeRequest(*body));
    input.size() > wire::kMaxRequest ? Close() : Read();
  }

  void Take(std::optional<wire::Request> request) {
    using Kind = wire::Request::Kind;
    input.clear();
    if (!request) return Close();
    if (request->kind == Kind::kHeartbeat) owner_.emit_(Progressed{Sign::kHeartbeat});
    if (request->kind == Kind::kBoard)
      owner_.observers_.Add(request->rank, pid, std::move(attached_));
    if (request->kind == Kind::kReplacement)
      owner_.emit_(ReplacementAsked{request->rank, request->payload});
    asked_ = request->kind == Kind::kOffer || request->is_about_checkpoints();
    if (!asked_ && request->kind != Kind::kStacks) return Close();
    if (asked_) {
      owner_.emit_(WorkerAsked{id_, *std::move(request)});
    } else {
      probe_rank = request->rank;
    }
    Read();
  }

  void Close() {
    Abandon();
    owner_.connections_.erase(id_);
  }

  WorkerSocket& owner_;
  uint64_t id_;
  asio::posix::stream_descriptor socket_;
  std::array<char, 8192> buffer_{};
  Fd attached_;
  std::string output_;
  bool asked_ = false;
};

WorkerSocket::WorkerSocket(EventLoop& loop, int nproc, Observers& observers,
                           std::function<void(Event)> emit)
    : loop_(loop),
      observers_(observers),
      emit_(std::move(emit)),
      doorway_(loop, {.seats = (4 * nproc) + std::min<int64_t>(512, OpenFileLimit() / 32),
                      .patience = absl::InfiniteDuration()}) {}

absl::Status WorkerSocket::Open(std::function<void(absl::Status)> on_starved) {
  name_ = FreshSocketName("ptlaunch-workers-");
  auto socket = ListenLocally(name_);
  if (!socket.ok()) return socket.status();
  listener_.emplace(
      loop_, *std::move(socket), [this](Fd connection) { Accept(std::move(connection)); },
      Listener::Options{.on_starved = std::move(on_starved)});
  return absl::OkStatus();
}

WorkerSocket::~WorkerSocket() {
  for (const auto& [id, connection] : connections_) connection->Abandon();
}

void WorkerSocket::Accept(Fd socket) {
  const ucred peer = PeerOf(socket.get());
  if (peer.uid != geteuid() && !IsDescendant(peer.pid)) return;
  doorway_.Hold(std::move(socket),
                [this, pid = peer.pid](Fd caller, char) { Serve(std::move(caller), pid); });
}

void WorkerSocket::Serve(Fd socket, pid_t peer) {
  static uint64_t last_id = 0;  // Over all generations, so that a late answer finds nobody.
  const uint64_t id = ++last_id;
  (connections_[id] = std::make_shared<Connection>(*this, id, peer, std::move(socket)))->Read();
}

void WorkerSocket::Answer(uint64_t call, const wire::Reply& reply, int attached) {
  if (const auto found = connections_.find(call); found != connections_.end())
    std::shared_ptr(found->second)->Write(reply, attached);
}

std::optional<WorkerSocket::Probe> WorkerSocket::FindProbe(int rank) {
  const Observers::Observer* observer = observers_.Find(rank);
  std::optional<Probe> found;
  for (const auto& [id, connection] : connections_) {
    const bool is_better = !found || (observer != nullptr && connection->pid == observer->pid);
    // If the process has exited, its forked children may be keeping the connection open.
    if (connection->probe_rank == rank && is_better && IsDescendant(connection->pid))
      found = Probe{connection->pid, &connection->input};
  }
  return found;
}

}  // namespace ptlaunch::agent
