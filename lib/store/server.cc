#include "lib/store/server.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "lib/os/net.h"
#include "lib/store/key_space.h"
#include "lib/store/request.h"

namespace ptlaunch::store {

// It has a level-triggered epoll set of its own, in which a request costs one read and one write.
// Asio's edge-triggered one adds a read that fails.
class Server::Generation {
 public:
  Generation(EventLoop& loop, const Fd& epoll, const std::vector<std::string>& allowed,
             TroubleHandler on_trouble)
      : epoll(epoll),
        allowed_(allowed.begin(), allowed.end()),
        on_trouble_(std::move(on_trouble)),
        watch_(loop, epoll.get(), [this] { ServeBurst(); }) {}

  bool Allows(const std::string& address) const {
    return IsLoopback(address) || allowed_.contains(address);
  }

  void Report(Trouble::Kind kind, std::string text) {
    // A port scanner must not fill the job's log, and all ranks send the same unknown opcode.
    const int most = kind == Trouble::Kind::kBadClient ? 5 : 1;
    int& reports = reports_[std::to_underlying(kind)];
    if (reports == most) return;
    ++reports;
    on_trouble_({kind, std::move(text)});
  }

  const Fd& epoll;
  KeySpace keys;
  absl::flat_hash_map<const Connection*, std::unique_ptr<Connection>> connections;

 private:
  void ServeBurst();
  int ServeReady();

  absl::flat_hash_set<std::string> allowed_;
  TroubleHandler on_trouble_;
  std::array<int, 4> reports_{};
  std::vector<char> buffer_ = std::vector<char>(256 << 10);
  ReadWatch watch_;
};

// Reads a batch of requests and writes their replies at once. It reads on while its client waits,
// because a cancellation may follow, but not while the client leaves replies unread.
class Server::Connection : public KeySpace::Client {
 public:
  Connection(Server& server, Fd socket, std::string peer)
      : server_(server),
        generation_(*server.generation_),
        socket_(std::move(socket)),
        peer_(std::move(peer)) {}

  // A child between fork and exec holds the socket too, and would keep it in the set.
  ~Connection() { Watch(EPOLL_CTL_DEL); }

  bool Watch(int operation) {
    epoll_event event{.events = events_, .data = {.ptr = this}};
    return epoll_ctl(generation_.epoll.get(), operation, socket_.get(), &event) == 0;
  }

  // False when the connection must be closed.
  bool Advance(std::span<char> buffer) {
    if (!paused_ && !Read(buffer)) return false;
    const absl::Status status = ApplyRequests();
    paused_ = output.size() >= kOutputPause;
    for (Client* woken : generation_.keys.TakeWoken()) static_cast<Connection*>(woken)->Write();
    Write();
    if (status.ok()) return true;
    generation_.Report(
        absl::IsUnimplemented(status) ? Trouble::Kind::kUnknownOpcode : Trouble::Kind::kBadClient,
        absl::StrCat("the store closed a connection from ", peer_, ": ", status.message()));
    return false;
  }

 private:
  static constexpr size_t kOutputPause = 256 << 10;
  static constexpr size_t kKeptOutputCapacity = 4 << 10;

  absl::Status ApplyRequests() {
    if (dialect_ == Dialect::kUndecided) {
      if (absl::Status status = Greet(); !status.ok()) return status;
    }
    if (dialect_ == Dialect::kOld) input_.clear();
    if (dialect_ != Dialect::kModern) return absl::OkStatus();

    std::string_view rest = input_;
    while (output.size() < kOutputPause) {
      const auto size = ParseRequest(rest, request_);
      if (!size.ok()) return size.status();
      if (*size == 0) break;
      if (absl::Status status = generation_.keys.Apply(request_, *this); !status.ok())
        return status;
      if (request_.opcode == Opcode::kSet && request_.blobs[0] == "/exception_dump")
        generation_.Report(Trouble::Kind::kDumpSignal, "");
      rest.remove_prefix(*size);
    }
    input_.erase(0, input_.size() - rest.size());
    if (input_.empty() && input_.capacity() > kOutputPause) input_.shrink_to_fit();
    return absl::OkStatus();
  }

  absl::Status Greet() {
    dialect_ = DetectDialect(input_);
    switch (dialect_) {
      case Dialect::kUndecided:
        break;
      case Dialect::kModern:
        server_.seen_modern_client_ = true;
        input_.erase(0, kGreeting.size());
        break;
      case Dialect::kOld:
        if (server_.seen_modern_client_) {
          return absl::InvalidArgumentError(
              "it speaks the protocol of torch 2.1 or older, unlike the job's other clients");
        }
        generation_.Report(Trouble::Kind::kOldClient, "");
        break;
      case Dialect::kJunk:
        return absl::InvalidArgumentError("it is not a PyTorch store client");
    }
    return absl::OkStatus();
  }

  bool Read(std::span<char> buffer) {
    const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size > 0) input_.append(buffer.data(), size);
    return size > 0 || (size < 0 && errno == EAGAIN);
  }

  // After an error the replies are dropped, and the next read finds the connection closed.
  void Write() {
    if (!output.empty()) {
      const ssize_t size = send(socket_.get(), output.data() + sent_, output.size() - sent_,
                                MSG_DONTWAIT | MSG_NOSIGNAL);
      if (size > 0) sent_ += size;
      if (sent_ == output.size() || (size < 0 && errno != EAGAIN)) {
        sent_ = 0;
        output.clear();
        if (output.capacity() > kKeptOutputCapacity) output.shrink_to_fit();
      }
    }
    uint32_t wanted = paused_ ? EPOLLOUT : EPOLLIN;
    if (!output.empty()) wanted |= EPOLLOUT;
    if (std::exchange(events_, wanted) != wanted) Watch(EPOLL_CTL_MOD);
  }

  Server& server_;
  Generation& generation_;
  Fd socket_;
  std::string peer_;
  Dialect dialect_ = Dialect::kUndecided;
  std::string input_;
  Request request_;
  size_t sent_ = 0;
  // Requests may be waiting in `input_` for the client to read its replies.
  bool paused_ = false;
  uint32_t events_ = EPOLLIN;
};

// Many clients' requests come in bursts, and waking this thread costs more than a request does.
void Server::Generation::ServeBurst() {
  constexpr absl::Duration kLinger = absl::Microseconds(50);
  constexpr absl::Duration kLongestTurn = absl::Milliseconds(5);
  if (ServeReady() < 2) return;
  const absl::Duration start = MonotonicNow();
  for (absl::Duration now = start, busy = start;
       now - busy < kLinger && now - start < kLongestTurn;) {
    const int served = ServeReady();
    now = MonotonicNow();
    if (served > 0) busy = now;
  }
}

// Returns how many connections were ready.
int Server::Generation::ServeReady() {
  std::array<epoll_event, 256> events;
  const int count = epoll_wait(epoll.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    auto& connection = *static_cast<Connection*>(events[i].data.ptr);
    if (connection.Advance(buffer_)) continue;
    keys.CancelWait(connection);
    connections.erase(&connection);
  }
  return count;
}

Server::Server() : epoll_(epoll_create1(EPOLL_CLOEXEC)), thread_([this] { loop_.Run(); }) {}

Server::~Server() {
  loop_.Stop();
  thread_.join();
}

void Server::Open(std::vector<std::string> allowed_addresses, TroubleHandler on_trouble) {
  loop_.Post([this, allowed = std::move(allowed_addresses), on_trouble = std::move(on_trouble)] {
    generation_.reset();
    generation_ = std::make_unique<Generation>(loop_, epoll_, allowed, on_trouble);
  });
}

void Server::Close() {
  loop_.Post([this] { generation_.reset(); });
}

void Server::Serve(Fd connection) {
  loop_.Post([this, socket = std::move(connection)]() mutable {
    std::string peer = PeerEnd(socket.get()).host;
    if (!generation_ || peer.empty()) return;
    if (!generation_->Allows(peer)) {
      generation_->Report(
          Trouble::Kind::kBadClient,
          absl::StrCat("the store refused ", peer, ", which is no node of this job; ",
                       "--store worker would admit it"));
      return;
    }
    auto served = std::make_unique<Connection>(*this, std::move(socket), std::move(peer));
    const Connection* key = served.get();
    if (served->Watch(EPOLL_CTL_ADD)) generation_->connections.emplace(key, std::move(served));
  });
}

}  // namespace ptlaunch::store
