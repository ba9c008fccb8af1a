#include "lib/store/server.h"

#include <array>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/write.hpp>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "lib/os/net.h"
#include "lib/store/key_space.h"
#include "lib/store/request.h"

namespace ptlaunch::store {

class Server::Generation {
 public:
  Generation(const std::vector<std::string>& allowed, TroubleHandler on_trouble)
      : allowed_(allowed.begin(), allowed.end()), on_trouble_(std::move(on_trouble)) {}
  ~Generation();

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

  KeySpace keys;
  absl::flat_hash_set<std::shared_ptr<Connection>> connections;

 private:
  absl::flat_hash_set<std::string> allowed_;
  TroubleHandler on_trouble_;
  std::array<int, 3> reports_{};
};

// Reads a batch of requests and writes their replies at once. It reads on while its client waits,
// because a cancellation may follow, but not while the client leaves replies unread.
class Server::Connection : public KeySpace::Client,
                           public std::enable_shared_from_this<Connection> {
 public:
  Connection(Server& server, Fd socket, std::string peer)
      : server_(server),
        generation_(*server.generation_),
        socket_(server.loop_.context(), socket.Release()),
        peer_(std::move(peer)) {}

  void Advance() {
    const absl::Status status = ApplyRequests();
    for (Client* woken : generation_.keys.TakeWoken()) static_cast<Connection*>(woken)->Write();
    Write();
    if (!status.ok()) {
      generation_.Report(
          absl::IsUnimplemented(status) ? Trouble::Kind::kUnknownOpcode : Trouble::Kind::kBadClient,
          absl::StrCat("the store closed a connection from ", peer_, ": ", status.message()));
      Close();
    } else if (output.size() < kOutputPause) {
      Read();
    }
  }

  // Leaves the generation alone, also in handlers that are still to run.
  void Abandon() {
    asio::error_code ignored;
    std::ignore = socket_.close(ignored);
  }

 private:
  static constexpr size_t kOutputPause = 256 << 10;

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

  void Read() {
    if (std::exchange(reading_, true)) return;
    socket_.async_read_some(asio::buffer(buffer_),
                            [this, self = shared_from_this()](asio::error_code error, size_t size) {
                              reading_ = false;
                              if (!socket_.is_open()) return;
                              if (error) return Close();
                              input_.append(buffer_.data(), size);
                              // Small requests need only a small buffer, and there may be a great
                              // many clients.
                              if (size == buffer_.size() && size < kOutputPause)
                                buffer_.resize(size * 4);
                              Advance();
                            });
  }

  void Write() {
    if (output.empty() || !sending_.empty()) return;
    sending_ = std::exchange(output, {});
    asio::async_write(socket_, asio::buffer(sending_),
                      [this, self = shared_from_this()](asio::error_code error, size_t) {
                        if (!socket_.is_open()) return;
                        if (error) return Close();
                        std::string().swap(sending_);
                        Advance();
                      });
  }

  void Close() {
    Abandon();
    generation_.keys.CancelWait(*this);
    generation_.connections.erase(shared_from_this());
  }

  Server& server_;
  Generation& generation_;
  asio::posix::stream_descriptor socket_;
  std::string peer_;
  Dialect dialect_ = Dialect::kUndecided;
  std::vector<char> buffer_ = std::vector<char>(1024);
  std::string input_;
  Request request_;
  std::string sending_;
  bool reading_ = false;
};

Server::Generation::~Generation() {
  for (const auto& connection : connections) connection->Abandon();
}

Server::Server() : thread_([this] { loop_.Run(); }) {}

Server::~Server() {
  loop_.Stop();
  thread_.join();
}

void Server::Open(std::vector<std::string> allowed_addresses, TroubleHandler on_trouble) {
  loop_.Post([this, allowed = std::move(allowed_addresses), on_trouble = std::move(on_trouble)] {
    generation_ = std::make_shared<Generation>(allowed, on_trouble);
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
    const auto served = std::make_shared<Connection>(*this, std::move(socket), std::move(peer));
    generation_->connections.insert(served);
    served->Advance();
  });
}

}  // namespace ptlaunch::store
