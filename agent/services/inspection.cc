#include "agent/services/inspection.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "lib/failure/stacks.h"
#include "lib/failure/symptoms.h"
#include "lib/os/cpu_use.h"
#include "lib/os/process_table.h"

namespace ptlaunch::agent {
namespace {

using v1::Records;
using v1::Stack;

constexpr absl::Duration kPollInterval = absl::Milliseconds(40);
// Long enough to tell a worker that is stuck in the kernel from one that is reading a file.
constexpr absl::Duration kShortest = absl::Milliseconds(300);
constexpr absl::Duration kLongest = absl::Milliseconds(1400);
constexpr size_t kMaxBytes = 1 << 20;

// With these settings PyTorch leaves a worker alive after an NCCL error.
bool HandlesNcclErrors(const StringMap& environment) {
  const auto setting = [&](const std::string& name) {
    auto found = environment.find("TORCH_" + name);
    if (found == environment.end()) found = environment.find(name);
    return found == environment.end() ? "" : found->second;
  };
  const std::string handling = setting("NCCL_ASYNC_ERROR_HANDLING");
  bool blocks = false;
  return handling == "0" || handling == "2" ||
         (absl::SimpleAtob(setting("NCCL_BLOCKING_WAIT"), &blocks) && blocks);
}

Records Only(Records::Source source) {
  Records records;
  records.set_source(source);
  return records;
}

Records Answered(const Observers::Observer& observer) {
  if (observer.wrote_nonsense) return Only(Records::UNKNOWN);
  Records records = *observer.records;
  records.set_source(Records::ANSWERED);
  records.set_symptom(SymptomOf(records.traceback()));
  return records;
}

Records RecordsAfter(const WorkerExited& exited, const Observers::Observer* observer) {
  if (exited.stopped) return Only(Records::UNKNOWN);
  Records records = observer != nullptr && observer->has_last_records() ? Answered(*observer)
                                                                        : Only(Records::GONE);
  records.set_exiting(true);
  if (exited.symptom != v1::NO_SYMPTOM) records.set_symptom(exited.symptom);
  return records;
}

}  // namespace

Inspection::Inspection(const Context& context, const std::vector<pid_t>& pids,
                       std::function<void(StacksCollected)> done)
    : context_(context),
      done_(std::move(done)),
      request_(context.observers.Request()),
      began_(MonotonicNow()),
      timer_(context.loop, [this] { Poll(); }) {
  context_.observers.Poll();
  collectors_.reserve(pids.size());
  for (int i = 0; i < std::ssize(pids); ++i)
    collectors_.emplace_back(context_.socket, context_.base_rank + i, pids[i]);
  timer_.Start(kPollInterval);
}

void Inspection::Poll() {
  context_.observers.Poll();
  bool settled = true;
  std::vector<Records> records;
  for (int local_rank = 0; local_rank < std::ssize(collectors_); ++local_rank) {
    settled &= collectors_[local_rank].Poll();
    Answer answer = AnswerOf(local_rank);
    settled &= answer.is_final;
    answer.records.set_rank(context_.base_rank + local_rank);
    records.push_back(std::move(answer.records));
  }
  if (MonotonicNow() - began_ < (settled ? kShortest : kLongest))
    return timer_.Start(kPollInterval);
  Finish(std::move(records));
}

Inspection::Answer Inspection::AnswerOf(int local_rank) const {
  const Observers::Observer* observer = context_.observers.Find(context_.base_rank + local_rank);
  if (const auto exit = context_.exits.find(local_rank); exit != context_.exits.end())
    return {RecordsAfter(exit->second, observer)};
  const StackCollector& collector = collectors_[local_rank];
  if (collector.stack().condition() != Stack::EXITED) return AnswerOfLiving(collector, observer);
  // Only the worker's exit status and last output will show whether it was a victim.
  const bool has_records = observer != nullptr && observer->has_last_records();
  return {has_records ? Answered(*observer) : Only(Records::UNKNOWN), /*is_final=*/false};
}

Inspection::Answer Inspection::AnswerOfLiving(const StackCollector& collector,
                                              const Observers::Observer* observer) const {
  const bool has_ended = observer != nullptr && !IsDescendant(observer->pid);
  // After one program has ended, a wrapper may have started the next.
  if (observer == nullptr || (has_ended && collector.python())) {
    // A Python that has children may be a wrapper, whose child has a group but no observer.
    const bool will_have_one =
        context_.job.observe && collector.python() && ChildrenOf(*collector.python()).empty();
    return {Only(will_have_one ? Records::NO_GROUP_YET : Records::UNKNOWN)};
  }
  if (observer->has_last_records() ||
      (observer->records && observer->records->request() == request_)) {
    Records records = Answered(*observer);
    // A worker that is exiting without an error may be about to give an exit code that says more.
    const bool is_final = !records.exiting() || !records.traceback().empty();
    return {std::move(records), is_final};
  }
  if (has_ended || observer->wrote_nonsense || !observer->signs) return {Only(Records::UNKNOWN)};
  const bool has_begun = observer->signs->request() == request_;
  return {Only(has_begun ? Records::UNKNOWN : Records::SILENT),
          collector.stack().condition() == Stack::STOPPED};
}

void Inspection::Finish(std::vector<Records> records) {
  std::vector<Stack> stacks;
  size_t size = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    Stack& stack = stacks.emplace_back(collectors_[i].stack());
    stack.set_hostname(context_.job.hostname);
    stack.set_on_gpu(stack.on_gpu() || records[i].asynchronous() ||
                     !context_.job.device_names.empty());
    if (stack.condition() == Stack::EXITED && records[i].symptom() != v1::NO_SYMPTOM)
      stack.set_condition(Stack::GAVE_UP);
    if (records[i].source() != Records::ANSWERED)
      records[i].set_handles_errors(HandlesNcclErrors(context_.job.environment));
    // Every victim has the same long traceback, and its symptom says all that is needed.
    if (records[i].symptom() != v1::NO_SYMPTOM) records[i].clear_traceback();
    size += records[i].ByteSizeLong();
    if (size > kMaxBytes) {
      records[i].set_readable(false);
      records[i].clear_groups();
      records[i].clear_traceback();
    }
  }
  stacks = MergeStacks(stacks);
  size = 0;
  for (Stack& stack : stacks) {
    size += stack.ByteSizeLong();
    if (size > kMaxBytes) stack.clear_frames();
  }
  done_({.stacks = std::move(stacks), .records = std::move(records)});
}

}  // namespace ptlaunch::agent
