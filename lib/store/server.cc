#include "lib/store/server.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <future>
#include <map>
#include <span>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "lib/os/shortage.h"
#include "lib/store/admission.h"
#include "lib/store/key_space.h"
#include "lib/store/request.h"

namespace ptlaunch::store {

// It has a level-triggered epoll set of its own, in which a request costs one read and one write.
// Asio's edge-triggered one adds a read that fails.
class Server::Generation {
 public:
  Generation(Server& server, const std::vector<std::string>& member_addresses,
             TroubleHandler on_trouble)
      : epoll(server.epoll_),
        admission(member_addresses),
        // One request of the largest size, and beside it one value of the largest size for each
        // rank.
        most_buffered_(kMaxMessageSize + (kMaxValueSize * server.most_ranks_)),
        on_trouble_(std::move(on_trouble)),
        watch_(server.loop_, epoll.get(), [this] { ServeBurst(); }) {}

  void Report(Trouble::Kind kind, std::string text) {
    // A port scanner must not fill the job's log, and all ranks send the same unknown opcode.
    const int most = kind == Trouble::Kind::kBadClient ? 5 : 1;
    int& reports = reports_[std::to_underlying(kind)];
    if (reports == most) return;
    ++reports;
    on_trouble_({kind, std::move(text)});
  }

  void DropLikeliestStranger();

  const Fd& epoll;
  Admission admission;
  KeySpace keys;
  // The bytes of all unfinished requests and unsent replies.
  size_t buffered = 0;
  int64_t arrivals = 0;
  // How many connections each Caller::Source() has.
  std::map<std::string, int> by_source;
  absl::flat_hash_map<const Connection*, std::unique_ptr<Connection>> connections;

 private:
  void ServeBurst();
  int ServeReady();
  void Drop(Connection& connection);
  void DropLargest();

  bool has_dropped_stranger_ = false;
  size_t most_buffered_;
  TroubleHandler on_trouble_;
  std::array<int, 5> reports_{};
  std::vector<char> buffer_ = std::vector<char>(256 << 10);
  ReadWatch watch_;
};

// Reads a batch of requests and writes their replies at once. It reads on while its client waits,
// because a cancellation may follow, but not while the client leaves replies unread.
class Server::Connection : public KeySpace::Client {
 public:
  Connection(Server& server, Fd socket, Caller caller)
      : server_(server),
        generation_(*server.generation_),
        socket_(std::move(socket)),
        caller_(std::move(caller)),
        number_(++generation_.arrivals),
        source_count_(++generation_.by_source[caller_.Source()]) {}

  // A child between fork and exec holds the socket too, and would keep it in the set.
  ~Connection() {
    Watch(EPOLL_CTL_DEL);
    generation_.buffered -= buffered_;
    --source_count_;
  }

  size_t buffered() const { return buffered_; }
  // Of two connections, the greater is the likelier to be a stranger's: by how many connections its
  // source has, and then by having sat there longest without a request, or else by being the
  // newest.
  auto Suspicion() const {
    return std::tuple(source_count_, !has_asked_, has_asked_ ? number_ : -number_);
  }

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
    if (!status.ok()) ReportClosing(status);
    return status.ok();
  }

  void ReportClosing(const absl::Status& reason) {
    // An unknown opcode makes the job give up this store, which no stranger may bring about. All
    // ranks run the same PyTorch, so a worker on this machine would send that opcode too.
    const bool is_unfit =
        absl::IsUnimplemented(reason) && caller_.place != Caller::Place::kOtherMachine;
    generation_.Report(is_unfit ? Trouble::Kind::kUnknownOpcode : Trouble::Kind::kBadClient,
                       absl::StrCat("the store closed a connection from ", caller_.address, ": ",
                                    reason.message()));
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
      has_asked_ = true;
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
        // This report restarts the job, and any user of a member's machine could be the caller. If
        // the workers do use an old PyTorch, rank 0 will soon call from this machine.
        if (caller_.place != Caller::Place::kOtherMachine)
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
    const size_t buffered = input_.size() + output.size();
    generation_.buffered += buffered - std::exchange(buffered_, buffered);
    uint32_t wanted = paused_ ? EPOLLOUT : EPOLLIN;
    if (!output.empty()) wanted |= EPOLLOUT;
    if (std::exchange(events_, wanted) != wanted) Watch(EPOLL_CTL_MOD);
  }

  Server& server_;
  Generation& generation_;
  Fd socket_;
  Caller caller_;
  int64_t number_;
  int& source_count_;
  bool has_asked_ = false;
  Dialect dialect_ = Dialect::kUndecided;
  std::string input_;
  Request request_;
  size_t sent_ = 0;
  size_t buffered_ = 0;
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
  // Connections that are left out here are still ready in the next round.
  for (int i = 0; i < count && buffered <= most_buffered_; ++i) {
    auto& connection = *static_cast<Connection*>(events[i].data.ptr);
    if (!connection.Advance(buffer_)) Drop(connection);
  }
  while (buffered > most_buffered_) DropLargest();
  return count;
}

void Server::Generation::Drop(Connection& connection) {
  keys.CancelWait(connection);
  connections.erase(&connection);
}

void Server::Generation::DropLikeliestStranger() {
  const auto suspicion = [](const auto& entry) { return entry.second->Suspicion(); };
  Connection& likeliest = *std::ranges::max_element(connections, {}, suspicion)->second;
  if (!std::exchange(has_dropped_stranger_, true))
    likeliest.ReportClosing(SystemError(EMFILE, "that caller has the most connections"));
  Drop(likeliest);
}

void Server::Generation::DropLargest() {
  const auto size = [](const auto& entry) { return entry.second->buffered(); };
  Connection& largest = *std::ranges::max_element(connections, {}, size)->second;
  largest.ReportClosing(absl::OutOfRangeError(
      absl::StrCat("unfinished requests and unread replies are over the limit of ",
                   most_buffered_ >> 20, " MiB, and this connection had the largest share")));
  Drop(largest);
}

Server::Server(int64_t most_nodes, int64_t most_ranks)
    : most_nodes_(most_nodes), most_ranks_(most_ranks), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw std::system_error(errno, std::generic_category());
  thread_ = std::thread([this] { loop_.Run(); });
}

Server::~Server() {
  loop_.Stop();
  thread_.join();
}

void Server::Open(std::vector<std::string> member_addresses, TroubleHandler on_trouble) {
  loop_.Post([this, members = std::move(member_addresses), on_trouble = std::move(on_trouble)] {
    generation_.reset();
    generation_ = std::make_unique<Generation>(*this, members, on_trouble);
  });
}

void Server::Close() {
  loop_.Post([this] { generation_.reset(); });
}

// Each node must still be able to dial the coordinator again.
bool Server::IsSpare(const Fd& socket) const {
  const int64_t reserve = ReservedDescriptors();
  return LeavesFree(socket.get(), reserve + std::min(most_nodes_, reserve));
}

void Server::Serve(Fd connection) {
  const bool is_spare = IsSpare(connection);
  std::packaged_task<void()> admit([this, socket = std::move(connection)]() mutable {
    if (Fd own = std::move(socket); generation_) Admit(std::move(own));
  });
  const std::future<void> admitted = admit.get_future();
  loop_.Post(std::move(admit));
  // In a flood, the connections that wait for the server's thread would take the last descriptors.
  if (!is_spare) admitted.wait_for(std::chrono::milliseconds(10));
}

void Server::Admit(Fd socket) {
  Caller caller = CallerOf(socket.get());
  if (caller.place == Caller::Place::kGone) return;
  if (const auto objection = generation_->admission.FindObjection(caller)) {
    return generation_->Report(
        Trouble::Kind::kBadClient,
        absl::StrCat("the store refused ", *objection, "; --store worker would admit it"));
  }
  while (!IsSpare(socket)) {
    // PyTorch connects once for each rank, and again for some process groups. Far more connections
    // than that are some caller's fault, and must not end the job.
    constexpr int kUsualConnectionsOfARank = 4;
    if (std::ssize(generation_->connections) <= kUsualConnectionsOfARank * most_ranks_) {
      return generation_->Report(
          Trouble::Kind::kNoDescriptors,
          std::string(SystemError(EMFILE, "the store can take no further connection").message()));
    }
    generation_->DropLikeliestStranger();
    // IsSpare() goes by a descriptor's number, so the caller moves to the number that is now free.
    if (Fd lower(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0)); lower) socket = std::move(lower);
  }
  auto served = std::make_unique<Connection>(*this, std::move(socket), std::move(caller));
  const Connection* key = served.get();
  if (served->Watch(EPOLL_CTL_ADD)) generation_->connections.emplace(key, std::move(served));
}

}  // namespace ptlaunch::store
