#include "agent/services/stack_collector.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/os/process_table.h"

namespace ptlaunch::agent {
namespace {

// A thread that has never run Python code writes nothing at all.
constexpr int kPollsForAnAutogradThread = 3;

void AddFrames(std::string_view text, v1::Stack& stack) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    // The frames below the script are those of --preload, which other nodes may not have.
    if (line.contains("ptlaunch_preload.py")) break;
    // The observer times saves, and its frame must not pass for one of the script's.
    if (line.contains("/ptlaunch_observer/saves.py")) continue;
    if (absl::ConsumePrefix(&line, "  ") && line != "<no Python frame>") stack.add_frames(line);
  }
}

bool IsInBackward(const v1::Stack& stack) {
  return !stack.frames().empty() && stack.frames(0).contains("/torch/autograd/");
}

}  // namespace

StackCollector::StackCollector(WorkerSocket& socket, int rank, pid_t pid)
    : socket_(socket), rank_(rank), pid_(pid) {
  stack_.add_ranks(rank);
  const auto probe = socket_.FindProbe(rank);
  if (!probe) return;
  python_ = pid_ = probe->pid;
  for (const Thread& thread : ThreadsOf(pid_)) {
    // PyTorch runs the backward pass of each GPU on a thread of its own.
    if (thread.name.starts_with("pt_autograd")) autograd_threads_.push_back(thread.id);
    if (thread.name.starts_with("pt_nccl") || !autograd_threads_.empty()) stack_.set_on_gpu(true);
  }
  probe->text->clear();
  stage_ = Stage::kMainThread;
  Signal(pid_);
}

void StackCollector::Signal(pid_t thread) {
  syscall(SYS_tgkill, pid_, thread, SIGURG);
  polls_since_signal_ = 0;
  bytes_ = 0;
}

bool StackCollector::Poll() {
  const auto process = FindProcess(pid_);
  always_asleep_ &= process && process->state == 'D';
  if (process ? process->exiting : !ProcessExists(pid_)) {
    stack_.set_condition(v1::Stack::EXITED);
  } else if (process && (process->state == 'T' || process->state == 't')) {
    stack_.set_condition(v1::Stack::STOPPED);
  } else {
    stack_.set_condition(always_asleep_ ? v1::Stack::UNINTERRUPTIBLE : v1::Stack::RUNNING);
  }
  if (stack_.condition() != v1::Stack::RUNNING) {
    stack_.clear_frames();
    return true;
  }
  const auto probe = stage_ == Stage::kDone ? std::nullopt : socket_.FindProbe(rank_);
  if (!probe || probe->pid != pid_) return true;
  TakeText(*probe->text);
  return stage_ == Stage::kDone;
}

// A dump has no end marker, so it is whole when no more comes. faulthandler writes one dump at a
// time, so the threads are signalled in turn.
void StackCollector::TakeText(std::string& text) {
  ++polls_since_signal_;
  const bool has_grown = std::exchange(bytes_, text.size()) != text.size();
  const bool may_come =
      stage_ == Stage::kMainThread || polls_since_signal_ < kPollsForAnAutogradThread;
  if (has_grown || (text.empty() && may_come)) return;
  v1::Stack inner;
  AddFrames(std::exchange(text, ""), inner);
  inner.mutable_frames()->MergeFrom(stack_.frames());
  stack_.mutable_frames()->Swap(inner.mutable_frames());
  const bool found_autograd_frames =
      stage_ == Stage::kAutogradThreads && stack_.frames_size() > inner.frames_size();
  if (found_autograd_frames || !IsInBackward(stack_) || autograd_threads_.empty()) {
    stage_ = Stage::kDone;
    return;
  }
  stage_ = Stage::kAutogradThreads;
  Signal(autograd_threads_.back());
  autograd_threads_.pop_back();
}

}  // namespace ptlaunch::agent
