#include "agent/services/stack_collector.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/failure/diagnosis.h"
#include "lib/os/process_table.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
constexpr int kFewestPolls = 3;
constexpr int kMostPolls = 25;
constexpr size_t kMaxBytes = 1 << 20;

void AddFrames(std::string_view text, v1::Stack& stack) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    // The frames below the script are those of --preload, which other nodes may not have.
    if (line.contains("ptlaunch_preload.py")) break;
    if (absl::ConsumePrefix(&line, "  ")) stack.add_frames(line);
  }
}

}  // namespace

StackCollector::StackCollector(EventLoop& loop, WorkerSocket& socket, std::vector<Target> targets,
                               std::string hostname,
                               std::function<void(std::vector<v1::Stack>)> done)
    : socket_(socket),
      targets_(std::move(targets)),
      hostname_(std::move(hostname)),
      done_(std::move(done)),
      asleep_(targets_.size()),
      timer_(loop, [this] { Poll(); }) {
  for (Target& target : targets_) {
    const auto probe = socket_.FindProbe(target.rank);
    if (!probe) continue;
    target.pid = probe->pid;
    probe->text->clear();
    syscall(SYS_tgkill, probe->pid, probe->pid, SIGURG);
  }
  timer_.Start(kPollInterval);
}

// A dump has no end marker, so it is whole when every process that can write has, and no more
// comes.
void StackCollector::Poll() {
  ++polls_;
  std::vector<v1::Stack> stacks(targets_.size());
  size_t bytes = 0;
  bool all_wrote = true;
  for (size_t i = 0; i < targets_.size(); ++i) {
    v1::Stack& stack = stacks[i];
    stack.add_ranks(targets_[i].rank);
    stack.set_hostname(hostname_);
    const auto process = FindProcess(targets_[i].pid);
    if (!process || process->exiting) {
      stack.set_condition(v1::Stack::EXITED);
    } else if (process->state == 'T' || process->state == 't') {
      stack.set_condition(v1::Stack::STOPPED);
    } else if (process->state == 'D' && ++asleep_[i] == polls_) {
      stack.set_condition(v1::Stack::UNINTERRUPTIBLE);
    } else if (const auto probe = socket_.FindProbe(targets_[i].rank)) {
      all_wrote &= !probe->text->empty();
      bytes += probe->text->size();
      AddFrames(*probe->text, stack);
    }
  }
  const bool settled = std::exchange(bytes_, bytes) == bytes && all_wrote;
  if (polls_ < (settled ? kFewestPolls : kMostPolls)) return timer_.Start(kPollInterval);

  stacks = MergeStacks(stacks);
  size_t size = 0;
  for (v1::Stack& stack : stacks) {
    size += stack.ByteSizeLong();
    if (size > kMaxBytes) stack.clear_frames();
  }
  done_(std::move(stacks));
}

}  // namespace ptlaunch::agent
