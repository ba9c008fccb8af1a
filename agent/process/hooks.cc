#include "agent/process/hooks.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "lib/failure/json.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kLimit = absl::Seconds(60);
// Events keep their order, unless a run takes longer than this.
constexpr absl::Duration kTurn = absl::Seconds(1);
// A launcher that has started this node waits 5 s for it at the job's end.
constexpr absl::Duration kLastWait = absl::Seconds(4);

}  // namespace

Hooks::Hooks(EventLoop& loop, const Job& job, Reaper& reaper, std::function<void(std::string)> say)
    : loop_(loop),
      job_(job),
      reaper_(reaper),
      say_(std::move(say)),
      next_turn_(loop,
                 [this] {
                   has_turn_ = true;
                   StartNext();
                 }),
      last_wait_(loop, [this] {
        say_(absl::StrCat("warning: --on-event was stopped, since it still ran ",
                          InSeconds(kLastWait), " after this node's end"));
        queue_.clear();
        running_.clear();
        StartNext();
      }) {}

void Hooks::Run(const JobEvent& event) {
  if (job_.care.on_event.empty()) return;
  queue_.push_back(FormatEvent(event, job_.rendezvous.job_id, absl::ToUnixMillis(absl::Now())));
  StartNext();
}

void Hooks::Finish(Task done) {
  on_finished_ = std::move(done);
  last_wait_.Start(kLastWait);
  if (!queue_.empty() || running_.empty()) StartNext();
}

void Hooks::StartNext() {
  if (queue_.empty() && running_.empty() && on_finished_) {
    last_wait_.Cancel();
    return std::exchange(on_finished_, nullptr)();
  }
  if (queue_.empty() || (!has_turn_ && !running_.empty())) return;
  has_turn_ = false;
  next_turn_.Start(kTurn);
  const auto run = running_.emplace(running_.end());
  run->emplace(loop_, reaper_,
               ShellCommand::Options{job_.care.on_event, job_.environment, queue_.front(), kLimit},
               [this, run](const ShellCommand::Result& result) {
                 if (!result.problem.empty())
                   say_("warning: --on-event " + Printable(result.problem));
                 running_.erase(run);
                 StartNext();
               });
  queue_.pop_front();
}

}  // namespace ptlaunch::agent
