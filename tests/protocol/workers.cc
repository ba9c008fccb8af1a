#include "tests/protocol/workers.h"

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace ptlaunch::sim {
namespace {

// Ranks from 10 on give longer payloads, so that small and large worlds use different encodings.
std::string PayloadOf(const v1::Ticket& ticket, int rank) {
  return absl::StrCat(ticket.coordinator_id(), " ", ticket.generation(), " ", rank);
}

}  // namespace

Workers::Workers(Timeline& timeline, Referee& referee, const v1::Node& node, v1::Ticket ticket,
                 std::function<void(agent::Event)> emit)
    : timeline_(timeline),
      referee_(referee),
      node_(node),
      ticket_(std::move(ticket)),
      emit_(std::move(emit)) {}

void Workers::Start(Duration work_ends) {
  referee_.WorkersStarted(node_.agent_id(), ticket_);
  work_ends_ = work_ends;
  for (int local_rank = 0; local_rank < node_.nproc(); ++local_rank) {
    running_.insert(local_rank);
    Later(local_rank, timeline_.now() + timeline_.Within(Seconds(4)), [this, local_rank] {
      if (!stopping_) Ask(local_rank, Call::kGather);
    });
  }
}

void Workers::Later(int local_rank, Duration time, Action action) {
  timeline_.At(time, [weak = weak_from_this(), local_rank, action = std::move(action)] {
    if (const auto self = weak.lock(); self && self->running_.contains(local_rank)) action();
  });
}

void Workers::Ask(int local_rank, Call call) {
  const uint64_t id = (ticket_.generation() * 100) + calls_.size();
  calls_[id] = {local_rank, call};
  const int rank = ticket_.base_rank() + local_rank;
  const bool gathers = call == Call::kGather;
  agent::WorkerAsked asked{id,
                           {.rank = rank,
                            .group = gathers ? "world" : "world again",
                            .purpose = gathers ? "a gather" : "a barrier",
                            .timeout_ms = 1'000'000,
                            .payload = gathers ? PayloadOf(ticket_, rank) : ""}};
  if (ticket_.world_size() > 1) asked.request.axes = {{1, ticket_.world_size()}};
  emit_(std::move(asked));
}

void Workers::Answer(const agent::AnswerWorker& answer) {
  if (!calls_.contains(answer.call)) return;
  const auto [local_rank, call] = calls_.at(answer.call);
  const wire::Reply reply = agent::ToReply(*answer.answer);
  if (call == Call::kBarrier) {
    return Later(local_rank, timeline_.now(),
                 [this, local_rank] { End({.local_rank = local_rank, .stopped = true}); });
  }
  if (!reply.error.empty()) {
    // The error may come in the same directive as the order to stop.
    return Later(local_rank, timeline_.now(),
                 [this] { referee_.Require(stopping_, "a gather failed in a healthy job"); });
  }
  const std::map<int, std::string> payloads(reply.payloads.begin(), reply.payloads.end());
  for (int rank = 0; rank < ticket_.world_size(); ++rank) {
    referee_.Require(payloads.contains(rank) && payloads.at(rank) == PayloadOf(ticket_, rank),
                     "a gather gave a wrong answer");
  }
  Later(local_rank, std::max(work_ends_, timeline_.now()) + timeline_.Within(Seconds(4)),
        [this, local_rank] {
          if (!stopping_ && !hung_) End({.local_rank = local_rank});
        });
}

void Workers::Stop() {
  if (std::exchange(stopping_, true)) return;
  const Duration most = timeline_.OneIn(8) ? Seconds(40) : Seconds(1);
  for (const int local_rank : running_) {
    Later(local_rank, timeline_.now() + timeline_.Within(most), [this, local_rank] {
      if (ticket_.generation() % 4 == 3) return Ask(local_rank, Call::kBarrier);
      // Some fail by themselves first, and some save their state and exit 0.
      const int code = timeline_.Draw(2);
      End({.local_rank = local_rank,
           .exit_code = code,
           .stopped = code == 0 || timeline_.OneIn(2)});
    });
  }
}

void Workers::Kill() {
  stopping_ = true;
  for (const int local_rank : running_) {
    Later(local_rank, timeline_.now() + timeline_.Within(Milliseconds(50)), [this, local_rank] {
      End({.local_rank = local_rank, .signal = SIGKILL, .stopped = true});
    });
  }
}

void Workers::FailOne() {
  if (running_.empty()) return;
  WorkerExited exited{.local_rank = *running_.begin(), .exit_code = timeline_.Draw(3)};
  if (exited.exit_code == 0) exited.signal = timeline_.OneIn(2) ? SIGTERM : SIGKILL;
  if (exited.exit_code == 1) exited.symptom = v1::TIMED_OUT;
  End(exited);
}

void Workers::FailAsLemon() {
  if (at_work()) End({.local_rank = *running_.begin(), .exit_code = 42});
}

void Workers::End(const WorkerExited& exited) {
  running_.erase(exited.local_rank);
  referee_.WorkerEnded(node_.agent_id(), exited.local_rank, exited.ok() && !exited.stopped);
  const bool last = running_.empty();
  agent::WorkersGone gone;
  if (timeline_.OneIn(2)) gone.evidence[0].set_stderr_tail("gloo: Connection closed by peer");
  // The agent's answer to the last event may be to replace this object.
  const auto emit = emit_;
  emit(exited);
  if (last) emit(std::move(gone));
}

}  // namespace ptlaunch::sim
