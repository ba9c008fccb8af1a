#include "agent/workers.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/worker_setup.h"
#include "lib/job/cause.h"
#include "lib/os/process_table.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kKillInterval = absl::Milliseconds(50);
constexpr int kRoundsUntilUnkillable = 200;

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
bool SignalAndResume(pid_t target, int signal) {
  return kill(target, signal) == 0 && kill(target, SIGCONT) == 0;
}

}  // namespace

Workers::Workers(Context context, v1::Ticket ticket, std::string gloo_interface)
    : context_(std::move(context)),
      ticket_(std::move(ticket)),
      gloo_interface_(std::move(gloo_interface)),
      leftover_notice_(context_.loop,
                       [this] {
                         context_.output.Say(absl::StrCat("the workers have exited; waiting up to ",
                                                          InSeconds(context_.job.timeouts.grace),
                                                          " for ", Describe(Descendants())));
                       }),
      kill_again_(context_.loop, [this] { KillAll(); }),
      evidence_deadline_(context_.loop, [this] { Finish({}); }) {}

void Workers::Start() {
  context_.output.SetStopping(false);
  context_.output.BeginGeneration(ticket_, [weak = weak_from_this()](auto files) {
    if (const auto self = weak.lock()) self->SpawnAll(std::move(files));
  });
}

void Workers::SpawnAll(absl::StatusOr<std::vector<WorkerFiles>> files) {
  if (phase_ != Phase::kPreparing) return;
  phase_ = Phase::kRunning;
  for (int local_rank = 0; local_rank < context_.job.nproc; ++local_rank) {
    const absl::Status status =
        files.ok() ? SpawnOne(local_rank, (*files)[local_rank]) : files.status();
    if (status.ok()) continue;
    context_.emit(WorkerExited{.local_rank = local_rank,
                               .exit_code = kExitCannotExecute,
                               .start_error = std::string(status.message())});
  }
  Reap();
}

absl::Status Workers::SpawnOne(int local_rank, const WorkerFiles& files) {
  const Job& job = context_.job;
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  SpawnOptions options{
      .path = job.program.path,
      .arguments = WorkerArguments(job, local_rank),
      .stdio = {job.stdin_choice.Has(ticket_.base_rank() + local_rank) ? STDIN_FILENO : null.get(),
                files.out ? files.out.get() : STDOUT_FILENO, files.err.get()},
      .open_files = context_.open_files,
  };
  if (!job.cpu_bindings.empty()) options.cpus = job.cpu_bindings[local_rank];
  for (const auto& [name, value] :
       WorkerEnvironment(job, ticket_, local_rank, files.error_file, gloo_interface_)) {
    options.environment.push_back(absl::StrCat(name, "=", value));
  }
  auto child = Spawn(options);
  if (!child.ok()) return child.status();
  const pid_t pid = child->pid;
  running_.emplace(pid, Worker{local_rank, *std::move(child)});
  return absl::OkStatus();
}

void Workers::Reap() {
  if (phase_ != Phase::kRunning) return;
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
    if (const auto worker = running_.extract(pid)) Exited(worker.mapped(), status);
  }
  if (pid < 0 && errno == ECHILD) {
    CollectEvidence();
  } else if (running_.empty()) {
    HandleLeftovers();
  }
}

void Workers::Exited(const Worker& worker, int wait_status) {
  WorkerExited exited{
      .local_rank = worker.local_rank,
      .pid = worker.child.pid,
      .exit_code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
      .signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0,
      .stopped = worker.stopped,
  };
  if (const int error = worker.child.ExecError(); error != 0) {
    exited.signal = 0;
    exited.exit_code = error == ENOENT ? kExitNotFound : kExitCannotExecute;
    exited.start_error =
        absl::StrCat(context_.job.program.path, ": ", std::strerror(error),
                     error == ENOENT || error == ENOEXEC ? " (check its #! line)" : "");
  }
  if (!exited.ok() && !exited.stopped) failed_ranks_.insert(worker.local_rank);
  context_.emit(std::move(exited));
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
  if (phase_ != Phase::kPreparing) return;
  phase_ = Phase::kRunning;
  for (int local_rank = 0; local_rank < context_.job.nproc; ++local_rank) {
    context_.emit(WorkerExited{.local_rank = local_rank, .stopped = true});
  }
}

void Workers::Stop(int signal) {
  MarkStopped();
  for (const auto& [pid, worker] : running_) {
    // A worker that has only just been forked does not lead its group yet.
    if (!SignalAndResume(-pid, signal)) SignalAndResume(pid, signal);
    if (signal == SIGTERM) terminated_.insert(pid);
  }
  Reap();
}

void Workers::Forward(int signal) {
  for (const auto& [pid, worker] : running_) kill(pid, signal);
}

void Workers::HandleLeftovers() {
  if (!std::exchange(leftovers_announced_, true)) leftover_notice_.Start(absl::Seconds(2));
  if (!stopping_) return;
  for (const Process& process : Descendants()) {
    if (!terminated_.contains(process.group) && terminated_.insert(-process.pid).second) {
      SignalAndResume(process.pid, SIGTERM);
    }
  }
}

void Workers::Kill() {
  MarkStopped();
  if (phase_ != Phase::kRunning || kill_rounds_ > 0) return;
  if (const std::vector<Process> left = Descendants(); !left.empty()) {
    context_.output.Say(absl::StrCat("killing ", Describe(left)));
  }
  KillAll();
}

// Repeats, because a process can fork between the listing and the signal.
void Workers::KillAll() {
  for (const auto& [pid, worker] : running_) kill(-pid, SIGKILL);
  const std::vector<Process> left = Descendants();
  for (const Process& process : left) kill(process.pid, SIGKILL);
  if (++kill_rounds_ == kRoundsUntilUnkillable) {
    context_.output.Say(
        absl::StrCat("still waiting, though SIGKILL was sent, for ", Describe(left)));
  }
  kill_again_.Start(kill_rounds_ < kRoundsUntilUnkillable ? kKillInterval : absl::Seconds(1));
  Reap();
}

void Workers::CollectEvidence() {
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
  context_.emit(WorkersGone{std::move(evidence)});
}

}  // namespace ptlaunch::agent
