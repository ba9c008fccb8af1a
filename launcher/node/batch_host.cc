#include "launcher/node/batch_host.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "lib/failure/cause.h"
#include "lib/os/signals.h"
#include "lib/os/subprocess.h"

namespace ptlaunch {
namespace {

// The id of an array's last task is also the id of the whole array. A job that is no batch job, or
// that no longer has this node, is left alone.
constexpr std::string_view kPreamble = R"sh(
exec 2>/dev/null
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}
has() { scontrol show hostnames "$(squeue -h -j "$job" -o %N | paste -sd,)" | grep -qxF "$1"; }
runs() { squeue -h -j "$job" -o %T | grep -q RUNNING; }
set -- $(squeue -h -j "$job" -O BatchFlag,BatchHost:256)
[ "$1" = 1 ] && runs && has "$SLURMD_NODENAME" || exit 1
)sh";
// SLURM marks a node that does not respond with a star, well before it takes the node from the job.
constexpr std::string_view kIsLost =
    R"(sinfo -h -N -n "$2" -o %T | grep -Eq '[*]|down' || ! has "$2")";
constexpr std::string_view kCancel = R"(scancel "$job")";
constexpr std::string_view kRequeue = R"(scontrol requeue "$job" || { runs && scancel "$job"; })";

constexpr absl::Duration kCommandLimit = absl::Seconds(30);
// Longer than SLURM takes by default to give up on a node.
constexpr absl::Duration kSuspicion = absl::Minutes(10);
// Several times the interval at which the herald touches the fallback output.
constexpr absl::Duration kTimeToShowLife = absl::Seconds(6);

bool Succeeds(std::string_view script) {
  return RunForOutput({"sh", "-c", absl::StrCat(kPreamble, script)}, kCommandLimit).ok();
}

bool PulseComes(const NodeLife& life) {
  const int64_t before = life.pulses;
  for (int i = 0; i < 300 && life.pulses == before; ++i) absl::SleepFor(absl::Milliseconds(10));
  return life.pulses != before;
}

// srun logs an error for such a call, so it is made only where there is a reason for doubt.
bool SrunIsGone(const Job& job) {
  const auto address = job.environment.find("SLURM_SRUN_COMM_HOST");
  const auto port = job.environment.find("SLURM_SRUN_COMM_PORT");
  HostPort srun;
  if (address == job.environment.end() || port == job.environment.end() ||
      !absl::SimpleAtoi(port->second, &srun.port) || !ParseAddress(address->second))
    return false;
  srun.host = address->second;
  if (IsOwnAddress(srun.host) || !Succeeds("true")) return false;
  const absl::Duration deadline = MonotonicNow() + job.timeouts.lease;
  for (; MonotonicNow() < deadline; absl::SleepFor(absl::Seconds(1))) {
    const absl::Status status = Connect(srun, absl::Seconds(2)).status();
    if (status.ok() || absl::IsNotFound(status)) return !status.ok();
  }
  return true;
}

// A node that has lost the coordinator cannot tell whether the other nodes train on. If they do,
// their herald keeps touching the fallback output.
bool OthersShowLife(const std::string& path) {
  const auto touched = [&path] {
    // Opening a file makes NFS fetch its times afresh.
    const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    return fstat(file.get(), &status) == 0 ? absl::TimeFromTimespec(status.st_mtim)
                                           : absl::InfinitePast();
  };
  // The last words of the other stranded nodes touch the file too, but only once.
  for (int round = 0; round < 4; ++round) {
    const absl::Time before = touched();
    absl::SleepFor(kTimeToShowLife);
    if (touched() == before) return false;
  }
  return true;
}

}  // namespace

// The later a node is in SLURM's list, the more rarely it asks, so a large job cannot flood SLURM.
BatchHostWatch::BatchHostWatch(EventLoop& loop, const Job& job, agent::Agent& agent)
    : loop_(loop),
      job_(job),
      agent_(agent),
      interval_(absl::Seconds(3) * std::max(1, job.locality.list_position.value_or(1))),
      next_poll_(loop, [this] { Poll(); }) {
  next_poll_.Start(interval_);
}

void BatchHostWatch::Take(const v1::Directive& directive) {
  last_directive_ = MonotonicNow();
  const v1::Generation& ended = directive.ended();
  if (directive.duty() == v1::Directive::HERALD && ended.cause().kind() == v1::Cause::NODE_LOST &&
      std::exchange(last_loss_, ended.generation()) != ended.generation()) {
    suspicious_until_ = MonotonicNow() + kSuspicion;
    next_poll_.Start(absl::ZeroDuration());
  }
}

// Without its srun, a step's output blocks, and SLURM may kill the step. So unless this node is
// prepared for that, even a job that has replaced the lost node cannot go on.
bool BatchHostWatch::IsStuck() const {
  const absl::Duration now = MonotonicNow();
  return now - last_directive_.value_or(absl::ZeroDuration()) > 2 * job_.timeouts.lease ||
         (!job_.outlives_srun && now < suspicious_until_);
}

void BatchHostWatch::Poll() {
  next_poll_.Start(MonotonicNow() < suspicious_until_ ? absl::Seconds(5) : interval_);
  if (!last_directive_) last_directive_ = MonotonicNow();
  if (question_ || !IsStuck()) return;
  question_.emplace(
      loop_, agent_.reaper(),
      agent::ShellCommand::Options{.text = absl::StrCat(kPreamble, kIsLost),
                                   .environment = job_.environment,
                                   .limit = kCommandLimit},
      [this](const agent::ShellCommand::Result& result) {
        if (result.problem.empty() && IsStuck()) {
          agent_.Post(agent::CannotGoOn{MakeCause(
              v1::Cause::NODE_LOST,
              absl::StrCat(job_.hostname,
                           job_.outlives_srun
                               ? " finds no coordinator, and SLURM has lost the batch host"
                               : " cannot go on, since SLURM has lost the batch host"))});
        }
        question_.reset();
      });
}

void ReleaseOrphanedAllocation(const Job& job, const NodeLife& life, int exit_code) {
  const bool has_result = life.has_verdict && life.is_herald;
  if (!job.in_slurm_step || job.rendezvous.one_node() || (!has_result && !life.was_stranded))
    return;
  if (job.outlives_srun ? PulseComes(life) : !life.saw_loss) return;
  // SLURM's own signal must end this process once another node has acted.
  const sigset_t term = SignalSet(std::vector{SIGTERM});
  sigprocmask(SIG_UNBLOCK, &term, nullptr);
  const std::string path = FallbackOutputName(job.slurm_job_id);
  if (has_result ? !SrunIsGone(job)
                 : !Succeeds(kIsLost) || (job.outlives_srun && OthersShowLife(path)))
    return;
  const bool requeues = exit_code == kExitNodeLost || exit_code == kExitRendezvousTimedOut;
  const Fd note(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  const std::string action =
      requeues ? absl::StrCat("requeues SLURM job ", job.slurm_job_id,
                              ", or cancels it if it may not be requeued")
               : absl::StrCat("cancels SLURM job ", job.slurm_job_id, " to free its nodes");
  WriteAll(note.get(),
           absl::StrCat("ptlaunch: the batch host is lost, and the job has ended with code ",
                        exit_code, ", so ", job.hostname, " ", action, "\n"))
      .IgnoreError();
  // Meanwhile the other nodes write their last lines.
  absl::SleepFor(absl::Seconds(1));
  constexpr int kAttempts = 3;
  for (int attempt = 0; attempt < kAttempts && !Succeeds(requeues ? kRequeue : kCancel); ++attempt)
    absl::SleepFor(absl::Seconds(2));
}

std::string FallbackOutputName(const std::string& slurm_job_id) {
  return absl::StrCat("ptlaunch-", slurm_job_id, ".out");
}

}  // namespace ptlaunch
