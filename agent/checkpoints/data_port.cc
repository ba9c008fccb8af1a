#include "agent/checkpoints/data_port.h"

#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "agent/checkpoints/chores.h"
#include "agent/checkpoints/transfers.h"
#include "lib/os/shortage.h"

namespace ptlaunch::checkpoints {
namespace {

using v1::Shipment;

// Runs `task` on the loop, and waits for its result.
auto OnLoop(EventLoop& loop, auto task) {
  std::packaged_task<decltype(task())()> packaged(std::move(task));
  auto result = packaged.get_future();
  loop.Post(std::move(packaged));
  return result.get();
}

Shipment AnswerFor(const Outcome& outcome) {
  Shipment answer;
  if (!outcome.ok())
    answer.set_kind(outcome.kind == Outcome::Kind::kInterrupted ? Shipment::LATER
                                                                : Shipment::REFUSED);
  answer.set_reason(outcome.reason);
  return answer;
}

}  // namespace

DataPort::DataPort(EventLoop& loop, const Job& job, Fd socket, uint64_t key, Handlers handlers)
    : loop_(loop),
      job_(job),
      key_(key),
      handlers_(std::move(handlers)),
      doorway_(loop, {.seats = std::min<int64_t>(128, OpenFileLimit() / 32),
                      .patience = absl::Seconds(10)}),
      listener_(loop, std::move(socket),
                [this](Fd caller) {
                  doorway_.Hold(std::move(caller),
                                [this](Fd speaker, char) { Greet(std::move(speaker)); });
                },
                {}) {}

void DataPort::Greet(Fd caller) {
  uint64_t key = 0;
  if (read(caller.get(), &key, sizeof(key)) != sizeof(key) || le64toh(key) != key_) return;
  // Without a thread the caller is dropped, and calls again.
  Attempt("", [&] {
    std::thread(&DataPort::Serve, this, std::move(caller)).detach();
  }).IgnoreError();
}

void DataPort::Serve(Fd caller) {
  // The caller sees what goes wrong here, and reports it.
  OutcomeOf([&] {
    Channel channel(std::move(caller), ChannelOptionsOf(job_));
    const Shipment request = channel.Receive();
    const bool stores = request.kind() == Shipment::STORE;
    if (!SameToken(request.token(), job_.credentials.tokens.job) ||
        (!stores && request.kind() != Shipment::FETCH))
      return channel.Send(AnswerFor({Outcome::Kind::kFailed, "the token or the request is wrong"}));
    const auto admission = OnLoop(loop_, [&] { return handlers_.admit(request); });
    if (const auto* answer = std::get_if<Shipment>(&admission)) return channel.Send(*answer);
    const auto [chore, bin] = std::get<Admitted>(admission);
    const Outcome outcome = OutcomeOf(
        [&] { stores ? ReceiveShare(channel, request, *bin) : ServeShare(channel, *bin); });
    OnLoop(loop_, [&] { handlers_.finish(chore, outcome); });
    if (stores) channel.Send(AnswerFor(outcome));
  });
}

}  // namespace ptlaunch::checkpoints
