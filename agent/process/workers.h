#ifndef PTLAUNCH_AGENT_PROCESS_WORKERS_H_
#define PTLAUNCH_AGENT_PROCESS_WORKERS_H_

#include <sys/resource.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/core/events.h"
#include "agent/logs/output.h"
#include "agent/process/exit_queue.h"
#include "agent/process/preloader.h"
#include "agent/process/reaper.h"
#include "agent/services/inspection.h"
#include "agent/services/worker_socket.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/os/process_table.h"
#include "lib/os/spawn.h"

namespace ptlaunch::agent {

// The processes of one generation on this node: the workers, and all that they start.
//
// Emits one WorkerExited for each worker, and then WorkersGone once no process is left. If SIGKILL
// does not end the processes, emits Unkillable instead.
class Workers : public std::enable_shared_from_this<Workers> {
 public:
  struct Context {
    EventLoop& loop;
    const Job& job;
    Output& output;
    Reaper& reaper;
    Preloader& preloader;
    rlimit open_files;
    std::function<void(Event)> emit;
    // For what the launcher lacks, which is no worker's failure. It must lead to Stop().
    std::function<void(absl::Status)> give_up;
  };

  Workers(Context context, v1::Ticket ticket, std::string gloo_interface);

  void Start();
  bool are_starting() const { return phase_ < Phase::kRunning; }
  bool await_files() const { return phase_ == Phase::kPreparing; }
  // Call on SIGCHLD.
  void Reap();
  // Signals each worker's process group and, once the workers are gone, whatever they left.
  void Stop(int signal);
  void Kill();
  // Signals the workers alone, since their children may have no handler.
  void Forward(int signal);
  WorkerSocket& socket() { return socket_; }
  void CollectStacks(uint64_t survey);
  // Emits what the workers have shown on their boards since the last call.
  void Observe();
  std::optional<v1::Imports> TakeImports() { return observers_.TakeImports(); }

 private:
  struct Worker {
    int local_rank = 0;
    Child child;
    bool stopped = false;
  };

  void SpawnAll(absl::StatusOr<std::vector<WorkerFiles>> files);
  SpawnOptions OptionsFor(int local_rank) const;
  void TakeOver(const std::vector<pid_t>& forked);
  void SpawnTheRest();
  void EndStart();
  void TakeExits();
  void ListProcesses();
  void OnListed(Reaper::Listing listing);
  void Exited(const Worker& worker, int wait_status);
  void ReportFailure(WorkerExited exited);
  void MarkStopped();
  void TerminateLeftovers();
  void KillAll();
  void CollectEvidence();
  void Finish(std::map<int, v1::Evidence> evidence);

  enum class Phase : uint8_t { kPreparing, kForking, kSpawning, kRunning, kCollecting, kGone };

  Context context_;
  v1::Ticket ticket_;
  std::string gloo_interface_;
  Phase phase_ = Phase::kPreparing;
  Observers observers_;
  WorkerSocket socket_;
  ExitQueue exits_;
  std::optional<Inspection> inspection_;
  // Until the workers have them.
  std::vector<WorkerFiles> files_;
  Fd null_;
  // The local ranks that have no process yet.
  std::vector<int> unstarted_;
  int spawn_rounds_ = 0;
  // A signal that came while the workers were being forked.
  std::optional<int> deferred_signal_;
  int64_t oom_kills_before_ = 0;
  std::map<pid_t, Worker> running_;
  // The local ranks whose last output may be quoted.
  std::set<int> failed_ranks_;
  bool stopping_ = false;
  // What has had its SIGTERM: process groups by id, and stray processes by minus their id.
  std::set<pid_t> terminated_;
  // From the latest listing.
  std::vector<Process> left_;
  // The notice that the workers have left processes behind.
  enum class Notice : uint8_t { kNone, kScheduled, kDue, kGiven } notice_ = Notice::kNone;
  bool killing_ = false;
  int kill_rounds_ = 0;
  Timer spawn_again_;
  Timer leftover_notice_;
  Timer kill_again_;
  Timer evidence_deadline_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_PROCESS_WORKERS_H_
