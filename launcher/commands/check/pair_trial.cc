#include "launcher/commands/check/pair_trial.h"

#include <dlfcn.h>
#include <poll.h>

#include <chrono>
#include <csignal>
#include <utility>
#include <vector>

namespace ptlaunch::check {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSecondsToPrepare = 60;
constexpr int kSecondsForNccl = 30;
constexpr int kSecondsForTcp = 8;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// ptlaunch's own communicators follow the job's layout, which has no groups for these pairs.
double TimeNccl(const Context& context, const PairTrial::Card& first, bool is_first) {
  struct Id {
    std::array<char, PTLAUNCH_UNIQUE_ID_BYTES> bytes;
  };
  using Init = int(ncclComm**, int, Id, int);
  using AllReduce = int(const void*, void*, size_t, int, int, ncclComm*, CUstream_st*);
  constexpr int kSum = 0;
  constexpr size_t kCount = 4 << 20;
  constexpr int kRounds = 16;
  const char* path = nullptr;
  if (ptlaunch_nccl_path(context.handle(), &path) != 0) return 0;
  void* library = dlopen(path, RTLD_NOW);
  auto* init = reinterpret_cast<Init*>(dlsym(library, "ncclCommInitRank"));
  auto* all_reduce = reinterpret_cast<AllReduce*>(dlsym(library, "ncclAllReduce"));
  ncclComm* comm = nullptr;
  if (init(&comm, 2, Id{first.nccl_id}, is_first ? 0 : 1) != 0) return 0;

  const auto terms = context.Allocate<int32_t>(kCount);
  const auto sums = context.Allocate<int32_t>(kCount);
  std::vector<int32_t> numbers(kCount, 1);
  context.Copy(terms.get(), numbers.data(), kCount);
  const auto run = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      if (all_reduce(terms.get(), sums.get(), kCount, PTLAUNCH_INT32, kSum, comm,
                     context.stream()) != 0)
        throw Error("an all-reduce failed");
    }
    context.Synchronize();
  };
  run(1);  // NCCL connects in its first call.
  const Clock::time_point start = Clock::now();
  run(kRounds);
  const double speed = kRounds * kCount * sizeof(int32_t) / SecondsSince(start);
  context.Copy(numbers.data(), sums.get(), kCount);
  return numbers == std::vector<int32_t>(kCount, 2) ? speed : 0;
}

// Both ends send all that they can for a second. Returns what has come in.
double TimeTcp(const Socket& listener, const Address& partner, bool is_first) {
  const Socket caller(partner);
  const int link = is_first ? accept(listener.fd, nullptr, nullptr) : caller.fd;
  if (link < 0 || (!is_first && connect(link, partner.get(), sizeof(partner.storage)) != 0))
    return 0;
  std::vector<char> buffer(256 << 10);
  double received = 0;
  const Clock::time_point start = Clock::now();
  while (SecondsSince(start) < 1) {
    pollfd ready{.fd = link, .events = POLLIN | POLLOUT};
    poll(&ready, 1, /*timeout=*/50);
    send(link, buffer.data(), buffer.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    const ssize_t size = recv(link, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size > 0) received += static_cast<double>(size);
  }
  return received / SecondsSince(start);
}

void RunTrial(int parent, const std::string& hostname, bool is_first) {
  const Context context = Context::Init();
  PairTrial::Card own{AddressOfGloo(hostname)};
  own.has_nccl = context.device() >= 0 &&
                 ptlaunch_make_nccl_unique_id(context.handle(), own.nccl_id.data()) == 0;
  const Socket listener(own.address);
  socklen_t size = sizeof(own.address.storage);
  if (bind(listener.fd, own.address.get(), size) != 0 || listen(listener.fd, 1) != 0 ||
      getsockname(listener.fd, reinterpret_cast<sockaddr*>(&own.address.storage), &size) != 0)
    own.address = {};
  PairTrial::Card partner;
  if (send(parent, &own, sizeof(own), 0) < 0 || recv(parent, &partner, sizeof(partner), 0) <= 0)
    return;
  const double speed = own.has_nccl && partner.has_nccl
                           ? TimeNccl(context, is_first ? own : partner, is_first)
                           : TimeTcp(listener, partner.address, is_first);
  send(parent, &speed, sizeof(speed), 0);
  // The partner may still need this end, so the parent ends this process after the round.
  recv(parent, &partner, sizeof(partner), 0);
}

}  // namespace

PairTrial::PairTrial(const std::string& hostname, bool is_first,
                     std::function<void()> while_waiting)
    : while_waiting_(std::move(while_waiting)) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0) child_ = fork();
  if (child_ < 0) throw Error("cannot start a process for the pairwise check");
  socket_ = ends[child_ == 0 ? 1 : 0];
  close(ends[child_ == 0 ? 0 : 1]);
  if (child_ != 0) return;
  try {
    RunTrial(socket_, hostname, is_first);
  } catch (const Error&) {
    _exit(1);
  }
  _exit(0);
}

// The child is not waited for, since a stuck driver may never let it go.
PairTrial::~PairTrial() {
  kill(child_, SIGKILL);
  close(socket_);
}

PairTrial::Card PairTrial::Prepare() {
  Card card;
  return Receive(&card, sizeof(card), kSecondsToPrepare) ? card : Card();
}

double PairTrial::Measure(const Card& partner) {
  if (!partner.has_nccl && !partner.address.known()) return 0;
  send(socket_, &partner, sizeof(partner), MSG_NOSIGNAL);
  double speed = 0;
  return Receive(&speed, sizeof(speed), partner.has_nccl ? kSecondsForNccl : kSecondsForTcp) ? speed
                                                                                             : 0;
}

bool PairTrial::Receive(void* data, size_t size, int seconds) const {
  pollfd readable{.fd = socket_, .events = POLLIN};
  for (const Clock::time_point start = Clock::now(); poll(&readable, 1, /*timeout=*/200) <= 0;) {
    if (SecondsSince(start) >= seconds) return false;
    while_waiting_();
  }
  return std::cmp_equal(recv(socket_, data, size, 0), size);
}

}  // namespace ptlaunch::check
