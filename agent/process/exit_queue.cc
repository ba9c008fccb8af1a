#include "agent/process/exit_queue.h"

#include <utility>

#include "lib/failure/symptoms.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kPatience = absl::Milliseconds(500);

}  // namespace

ExitQueue::ExitQueue(EventLoop& loop, std::function<void(WorkerExited)> emit)
    : emit_(std::move(emit)), deadline_(loop, [this] { Flush(); }) {}

void ExitQueue::Push(WorkerExited exited, bool awaits_output) {
  if (awaits_output && queue_.empty()) deadline_.Start(kPatience);
  queue_.push_back({std::move(exited), awaits_output});
  PassOnWhatIsReady();
}

void ExitQueue::TakeOutput(int local_rank, std::string_view stderr_tail) {
  for (Entry& entry : queue_) {
    if (entry.exited.local_rank != local_rank) continue;
    entry.exited.symptom = SymptomOf(stderr_tail);
    entry.awaits_output = false;
  }
  PassOnWhatIsReady();
}

void ExitQueue::Flush() {
  for (Entry& entry : queue_) entry.awaits_output = false;
  PassOnWhatIsReady();
}

void ExitQueue::PassOnWhatIsReady() {
  for (; !queue_.empty() && !queue_.front().awaits_output; queue_.pop_front())
    emit_(passed_[queue_.front().exited.local_rank] = queue_.front().exited);
}

}  // namespace ptlaunch::agent
