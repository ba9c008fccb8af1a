// Usage: store_load PORT (ops | pipelined | barrier). Prints seconds for each operation, or for the
// barrier.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>
#include <print>
#include <vector>

#include "absl/log/check.h"
#include "lib/os/event_loop.h"
#include "lib/os/net.h"
#include "lib/os/spawn.h"
#include "lib/store/request.h"

namespace ptlaunch {
namespace {

using store::Opcode;

std::string Number(int64_t value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }
std::string Blob(const std::string& text) { return Number(std::ssize(text)) + text; }
std::string Request(Opcode opcode, const std::string& fields) {
  return static_cast<char>(opcode) + fields;
}

class Clients {
 public:
  Clients(int port, int count) : epoll_(epoll_create1(0)) {
    for (int i = 0; i < count; ++i) {
      const Fd& socket =
          sockets_.emplace_back(Connect({"127.0.0.1", port}, absl::Seconds(30)).value());
      fcntl(socket.get(), F_SETFL, 0);
      // A round trip, so that the server has accepted it before the clock starts.
      Send(i, std::string(store::kGreeting) + Request(Opcode::kGetNumKeys, ""));
      Receive(i, 8);
      epoll_event event{.events = EPOLLIN, .data = {.u32 = static_cast<uint32_t>(i)}};
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event);
    }
  }

  void Send(int client, const std::string& data) {
    CHECK_OK(WriteAll(sockets_[client].get(), data));
  }

  std::string Receive(int client, size_t size) {
    std::string data(size, 0);
    CHECK_EQ(recv(sockets_[client].get(), data.data(), size, MSG_WAITALL), std::ssize(data));
    return data;
  }

  // Starts all clients, and returns the seconds until `on_reply` has been called `replies` times.
  double Time(const std::string& first, int replies, const std::function<void(int)>& on_reply) {
    const absl::Duration start = MonotonicNow();
    for (int i = 0; i < std::ssize(sockets_); ++i) Send(i, first);
    std::array<epoll_event, 256> events{};
    while (replies > 0) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 60'000);
      CHECK_GT(count, 0);
      for (int i = 0; i < count; ++i, --replies) on_reply(static_cast<int>(events[i].data.u32));
    }
    return absl::ToDoubleSeconds(MonotonicNow() - start);
  }

 private:
  Fd epoll_;
  std::vector<Fd> sockets_;
};

double Adds(int port, int depth, int rounds) {
  constexpr int kClients = 64;
  Clients clients(port, kClients);
  std::string batch;
  for (int i = 0; i < depth; ++i) batch += Request(Opcode::kAdd, Blob("counter") + Number(1));
  std::vector<int> done(kClients);
  const double seconds = clients.Time(batch, kClients * rounds, [&](int client) {
    clients.Receive(client, depth * 8);
    if (++done[client] < rounds) clients.Send(client, batch);
  });
  return seconds / (kClients * rounds * depth);
}

// As PyTorch does it: each adds one, the last sets a key, and all wait for that.
double Barrier(int port) {
  constexpr int kClients = 8000;
  Clients clients(port, kClients);
  const std::string name = std::to_string(getpid());
  std::vector<int> replies(kClients);
  return clients.Time(Request(Opcode::kAdd, Blob(name) + Number(1)), 2 * kClients, [&](int client) {
    if (++replies[client] == 2) {
      clients.Receive(client, 1);
      return;
    }
    const bool last = clients.Receive(client, 8) == Number(kClients);
    clients.Send(client, (last ? Request(Opcode::kSet, Blob(name + "/done") + Blob("1")) : "") +
                             Request(Opcode::kWait, Number(1) + Blob(name + "/done")));
  });
}

}  // namespace
}  // namespace ptlaunch

int main(int argc, char** argv) {
  CHECK_EQ(argc, 3);
  ptlaunch::RaiseOpenFileLimit();
  const int port = std::stoi(argv[1]);
  const std::string mode = argv[2];
  std::println("{}", mode == "barrier" ? ptlaunch::Barrier(port)
                     : mode == "ops"   ? ptlaunch::Adds(port, 1, 1000)
                                       : ptlaunch::Adds(port, 64, 50));
}
