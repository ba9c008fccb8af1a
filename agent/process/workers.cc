#include "agent/process/workers.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/process/worker_setup.h"
#include "lib/failure/cause.h"
#include "lib/failure/symptoms.h"
#include "lib/os/cgroup.h"
#include "lib/os/process_table.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kSpawnInterval = absl::Milliseconds(100);
constexpr int kMostSpawnRounds = 10;
constexpr absl::Duration kKillInterval = absl::Milliseconds(50);
constexpr absl::Duration kListingPatience = absl::Milliseconds(500);
// 20 s, since freeing a large job's GPU and pinned memory takes several.
constexpr int kRoundsUntilUnkillable = 400;

// "2 processes: 812 (python), 815 (rsync)".
std::string Describe(const std::vector<Process>& processes) {
  constexpr size_t kMostNames = 8;
  std::vector<std::string> names;
  for (const Process& process : processes | std::views::take(kMostNames)) {
    names.push_back(absl::StrCat(process.pid, " (", Printable(process.name), ")"));
  }
  return absl::StrCat(Count(std::ssize(processes), "process"), ": ", absl::StrJoin(names, ", "),
                      processes.size() > kMostNames ? ", ..." : "");
}

// `target` is a pid, or minus a process group. A suspended process acts on a signal only once it
// runs.
void SignalAndResume(pid_t target, int signal) {
  if (kill(target, signal) == 0) kill(target, SIGCONT);
}

}  // namespace

Workers::Workers(Context context, v1::Ticket ticket, std::string gloo_interface)
    : context_(std::move(context)),
      ticket_(std::move(ticket)),
      gloo_interface_(std::move(gloo_interface)),
      observers_(ticket_.base_rank(), context_.job.nproc, context_.emit),
      socket_(context_.loop, context_.job.nproc, observers_, context_.emit),
      exits_(context_.loop, context_.emit),
      unstarted_(context_.job.nproc),
      spawn_again_(context_.loop, [this] { SpawnTheRest(); }),
      leftover_notice_(context_.loop,
                       [this] {
                         notice_ = Notice::kDue;
                         ListProcesses();
                       }),
      kill_again_(context_.loop, [this] { KillAll(); }),
      evidence_deadline_(context_.loop, [this] { Finish({}); }) {
  std::iota(unstarted_.begin(), unstarted_.end(), 0);
}

void Workers::Start() {
  if (const absl::Status status = socket_.Open(context_.give_up); !status.ok())
    return context_.give_up(status);
  null_.Reset(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!null_) return context_.give_up(SystemError(errno, "cannot open /dev/null"));
  context_.output.SetStopping(false);
  context_.output.BeginGeneration(ticket_, [weak = weak_from_this()](auto files) {
    if (const auto self = weak.lock()) self->SpawnAll(std::move(files));
  });
}

void Workers::SpawnAll(absl::StatusOr<std::vector<WorkerFiles>> files) {
  if (phase_ != Phase::kPreparing) return;
  if (!files.ok()) return context_.give_up(files.status());
  phase_ = Phase::kForking;
  context_.reaper.TakeExits();  // No worker exists yet, and a worker may get one of these pids.
  files_ = *std::move(files);
  oom_kills_before_ = ReadMemoryEvents().oom_kills;
  if (context_.preloader.pid() == 0 || ticket_.checks_pairs()) return TakeOver({});
  std::vector<SpawnOptions> options;
  options.reserve(files_.size());
  for (int local_rank = 0; local_rank < context_.job.nproc; ++local_rank)
    options.push_back(OptionsFor(local_rank));
  context_.preloader.Fork(
      std::move(options),
      [self = shared_from_this()](const std::vector<pid_t>& pids) { self->TakeOver(pids); });
}

SpawnOptions Workers::OptionsFor(int local_rank) const {
  const Job& job = context_.job;
  const WorkerFiles& files = files_[local_rank];
  SpawnOptions options{
      .path = job.program.path,
      .arguments = WorkerArguments(job, local_rank),
      .stdio = {job.stdin_choice.Has(ticket_.base_rank() + local_rank) ? STDIN_FILENO : null_.get(),
                files.out ? files.out.get() : STDOUT_FILENO, files.err.get()},
      .open_files = context_.open_files,
  };
  if (ticket_.checks_pairs()) {
    options.path = job.support_folder + "/check";
    options.arguments = {options.path, "pairs"};
    options.stdio[0] = null_.get();
  }
  if (!job.cpu_bindings.empty()) options.cpus = job.cpu_bindings[local_rank];
  for (const auto& [name, value] : WorkerEnvironment(
           job, ticket_, local_rank, {files.error_file, gloo_interface_, socket_.name()})) {
    options.environment.push_back(absl::StrCat(name, "=", value));
  }
  return options;
}

// Spawns the workers, unless they have been forked.
void Workers::TakeOver(const std::vector<pid_t>& forked) {
  phase_ = Phase::kSpawning;
  for (int local_rank = 0; local_rank < std::ssize(forked); ++local_rank)
    running_.emplace(forked[local_rank], Worker{local_rank, {forked[local_rank]}, stopping_});
  if (!forked.empty()) unstarted_.clear();
  if (!deferred_signal_) return SpawnTheRest();
  EndStart();
  TakeExits();
  *deferred_signal_ == SIGKILL ? Kill() : Stop(*deferred_signal_);
}

// A shortage may pass: a preloaded process that was just killed still counts towards the limits.
void Workers::SpawnTheRest() {
  const std::vector<int> local_ranks = std::exchange(unstarted_, {});
  std::vector<SpawnOptions> options;
  options.reserve(local_ranks.size());
  for (const int local_rank : local_ranks) options.push_back(OptionsFor(local_rank));
  auto children = SpawnEach(options);
  absl::Status shortage;
  for (size_t i = 0; i < children.size(); ++i) {
    shortage.Update(children[i].status());
    if (!children[i].ok()) {
      unstarted_.push_back(local_ranks[i]);
      continue;
    }
    const pid_t pid = children[i]->pid;
    running_.emplace(pid, Worker{local_ranks[i], *std::move(children[i])});
    files_[local_ranks[i]] = {};
  }
  if (!shortage.ok()) {
    return ++spawn_rounds_ < kMostSpawnRounds ? spawn_again_.Start(kSpawnInterval)
                                              : context_.give_up(shortage);
  }
  EndStart();
  Reap();
}

// A worker that has no process by now counts as stopped.
void Workers::EndStart() {
  phase_ = Phase::kRunning;
  spawn_again_.Cancel();
  files_.clear();
  null_.Reset();
  for (const int local_rank : std::exchange(unstarted_, {}))
    exits_.Push({.local_rank = local_rank, .stopped = true});
}

void Workers::TakeExits() {
  context_.reaper.Reap();
  for (const auto [pid, wait_status] : context_.reaper.TakeExits()) {
    if (const auto worker = running_.extract(pid)) Exited(worker.mapped(), wait_status);
  }
}

void Workers::Reap() {
  if (phase_ != Phase::kRunning) return;
  TakeExits();
  if (!running_.empty()) return;
  context_.reaper.childless() ? CollectEvidence() : ListProcesses();
}

void Workers::ListProcesses() {
  context_.reaper.List([weak = weak_from_this()](Reaper::Listing listing) {
    if (const auto self = weak.lock()) self->OnListed(std::move(listing));
  });
}

void Workers::OnListed(Reaper::Listing listing) {
  if (phase_ != Phase::kRunning) return;
  left_ = std::move(listing.processes);
  // These end by themselves, beside the next generation. The keeper waits for the last of them.
  std::erase_if(left_, std::mem_fn(&Process::cleans_shared_memory));
  if (left_.empty() && running_.empty()) {
    // A child stays listed until it is reaped, so no descendant can evade a complete listing.
    return listing.complete ? CollectEvidence() : ListProcesses();
  }
  if (killing_) {
    const bool is_first = kill_rounds_ == 0;
    if (is_first) context_.output.Say(absl::StrCat("killing ", Describe(left_)));
    for (const Process& process : left_) kill(process.pid, SIGKILL);
    if (is_first) KillAll();
    return;
  }
  if (notice_ == Notice::kNone) {
    notice_ = Notice::kScheduled;
    leftover_notice_.Start(absl::Seconds(2));
  } else if (notice_ == Notice::kDue) {
    notice_ = Notice::kGiven;
    context_.output.Say(absl::StrCat("the workers have exited; waiting up to ",
                                     InSeconds(context_.job.timeouts.grace), " for ",
                                     Describe(left_)));
  }
  if (stopping_) TerminateLeftovers();
}

void Workers::CollectStacks(uint64_t survey) {
  std::vector<pid_t> pids(phase_ < Phase::kRunning ? 0 : context_.job.nproc);
  for (const auto& [pid, worker] : running_) pids[worker.local_rank] = pid;
  const Inspection::Context context{context_.loop, context_.job,    socket_,
                                    observers_,    exits_.passed(), ticket_.base_rank()};
  inspection_.emplace(context, pids, [this, survey](StacksCollected collected) {
    for (const v1::Records& records : collected.records) {
      if (records.exiting() && !records.traceback().empty())
        failed_ranks_.insert(records.rank() - ticket_.base_rank());
    }
    collected.survey = survey;
    context_.emit(std::move(collected));
  });
}

void Workers::Observe() {
  if (phase_ == Phase::kRunning) observers_.Poll();
}

void Workers::Exited(const Worker& worker, int wait_status) {
  WorkerExited exited{
      .local_rank = worker.local_rank,
      .pid = worker.child.pid,
      .exit_code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
      .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
      .stopped = worker.stopped,
  };
  if (const auto failure = worker.child.ReadStartError()) {
    if (failure->IsShortage()) {
      context_.give_up(SystemError(failure->error, "cannot start a worker"));
      exited.stopped = true;
    }
    exited.signal = 0;
    exited.exit_code = failure->error == ENOENT ? kExitNotFound : kExitCannotExecute;
    exited.start_error = failure->Describe(context_.job.program.path);
  }
  exited.ok() || exited.stopped ? exits_.Push(std::move(exited)) : ReportFailure(std::move(exited));
}

void Workers::ReportFailure(WorkerExited exited) {
  const int local_rank = exited.local_rank;
  failed_ranks_.insert(local_rank);
  // A victim exits with an error or aborts.
  if ((exited.signal != 0 && exited.signal != SIGABRT) || !exited.start_error.empty())
    return exits_.Push(std::move(exited));
  // The error that a script died of says more than its output, which may hold errors that it
  // survived.
  observers_.Poll();
  const Observers::Observer* observer = observers_.Find(ticket_.base_rank() + local_rank);
  if (observer != nullptr && observer->has_last_records() &&
      !observer->records->traceback().empty()) {
    exited.symptom = SymptomOf(observer->records->traceback());
    return exits_.Push(std::move(exited));
  }
  exits_.Push(std::move(exited), /*awaits_output=*/true);
  context_.output.ReadTail(local_rank,
                           [weak = weak_from_this(), local_rank](const std::string& tail) {
                             if (const auto self = weak.lock())
                               self->exits_.TakeOutput(local_rank, tail);
                           });
}

// A killed worker's sockets close before it can be reaped, so its peers may have been reported
// first. One that is already on its way out did not end because of the agent.
void Workers::MarkStopped() {
  if (std::exchange(stopping_, true)) return;
  context_.output.SetStopping(true);
  for (auto& [pid, worker] : running_) {
    const auto process = FindProcess(pid);
    worker.stopped = !process || !process->exiting;
  }
  if (are_starting() && (phase_ != Phase::kForking || context_.preloader.Cancel())) EndStart();
}

void Workers::Stop(int signal) {
  MarkStopped();
  if (phase_ == Phase::kForking) deferred_signal_ = signal == 0 ? SIGTERM : signal;
  for (const auto& [pid, worker] : running_) {
    SignalAndResume(-pid, signal);
    if (signal == SIGTERM || signal == 0) terminated_.insert(pid);
  }
  Reap();
}

void Workers::Forward(int signal) {
  for (const auto& [pid, worker] : running_) kill(pid, signal);
}

void Workers::TerminateLeftovers() {
  for (const Process& process : left_) {
    if (!terminated_.contains(process.group) && terminated_.insert(-process.pid).second) {
      SignalAndResume(process.pid, SIGTERM);
    }
  }
}

void Workers::Kill() {
  MarkStopped();
  if (phase_ == Phase::kForking) deferred_signal_ = SIGKILL;
  if (phase_ != Phase::kRunning || std::exchange(killing_, true)) return;
  // The first round waits for a listing, so that the user is told which processes are killed.
  kill_again_.Start(kListingPatience);
  ListProcesses();
}

// Repeats, because a process can fork between a listing and the signal.
void Workers::KillAll() {
  for (const auto& [pid, worker] : running_) kill(-pid, SIGKILL);
  if (++kill_rounds_ == kRoundsUntilUnkillable) {
    phase_ = Phase::kGone;
    exits_.Flush();
    return context_.emit(Unkillable{Describe(left_)});
  }
  kill_again_.Start(kKillInterval);
  ListProcesses();
}

void Workers::CollectEvidence() {
  observers_.Poll();
  context_.output.SetStopping(true);
  phase_ = Phase::kCollecting;
  leftover_notice_.Cancel();
  kill_again_.Cancel();
  // A stalled disk must not keep the other nodes waiting.
  evidence_deadline_.Start(failed_ranks_.empty() ? absl::ZeroDuration() : absl::Seconds(2));
  context_.output.EndGeneration(failed_ranks_, [weak = weak_from_this()](auto evidence) {
    if (const auto self = weak.lock()) self->Finish(std::move(evidence));
  });
}

void Workers::Finish(std::map<int, v1::Evidence> evidence) {
  if (std::exchange(phase_, Phase::kGone) == Phase::kGone) return;
  exits_.Flush();
  if (const MemoryEvents memory = failed_ranks_.empty() ? MemoryEvents() : ReadMemoryEvents();
      memory.oom_kills > oom_kills_before_) {
    for (const int local_rank : failed_ranks_) {
      evidence[local_rank].set_oom_kills(memory.oom_kills - oom_kills_before_);
      evidence[local_rank].set_memory_limit(memory.limit);
    }
  }
  context_.emit(WorkersGone{std::move(evidence)});
}

}  // namespace ptlaunch::agent
