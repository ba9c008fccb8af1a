#ifndef PTLAUNCH_AGENT_AGENT_H_
#define PTLAUNCH_AGENT_AGENT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agent/checkpoints/service.h"
#include "agent/core/agent_core.h"
#include "agent/core/flush_limit.h"
#include "agent/core/import_hints.h"
#include "agent/logs/log_folder.h"
#include "agent/logs/output.h"
#include "agent/process/device_watch.h"
#include "agent/process/hooks.h"
#include "agent/process/keeper.h"
#include "agent/process/signal_inbox.h"
#include "agent/process/workers.h"
#include "agent/services/store_host.h"
#include "lib/job/job.h"
#include "lib/os/doorway.h"
#include "lib/os/event_loop.h"

namespace ptlaunch::agent {

// Connects an AgentCore to processes, signals, the store and the clock. It stops the loop when the
// process should exit.
class Agent {
 public:
  // The way to the coordinator. What comes back is passed to Post().
  struct Link {
    std::function<void(v1::AgentState)> send;
    std::function<void()> redial;
    // The network interface that gloo must be told to use for this ticket, if any.
    std::function<std::string(const v1::Ticket&)> gloo_interface;
    // The node has run its first --health-check, and may join.
    std::function<void()> on_checked;
    // The node's part in the job has ended.
    std::function<void(const Ending&)> on_ending;
  };

  Agent(EventLoop& loop, const Job& job, const Config& config, const LogFolder& logs,
        KeeperLink keeper, std::optional<DeviceWatcher> watcher, Link link);

  // May be called from any thread.
  void Post(Event event);

  // Ends this node's part in the job, because the launcher lacks something that it needs. May be
  // called from any thread.
  void GiveUp(const absl::Status& reason);

  // Where callers of the coordinator's and the store's ports wait until they speak.
  Doorway& doorway() { return doorway_; }
  const AgentCore& core() const { return core_; }
  Reaper& reaper() { return reaper_; }
  // Where the nodes' outputs are merged, only one node prints what all nodes have to say.
  void SetQuiet(bool quiet) { quiet_ = quiet; }
  Output& output() { return output_; }
  StoreHost& store() { return store_; }
  int exit_code() const { return exit_code_; }

 private:
  void Handle(const Event& event);
  void OnSignal(int signal, bool workers_have_it);
  void OpenStore(const v1::Directive::OpenStore& request);
  void Start(const v1::Ticket& ticket);
  void Check(CheckHealth check);
  void Finish(Ending ending);
  void EndIfCheckpointsAreWritten();
  void ReportHoldings();
  void Print(Say say);
  void OnTick();
  void FollowImports();

  EventLoop& loop_;
  const Job& job_;
  Link link_;
  rlimit open_files_;
  AgentCore core_;
  Output output_;
  Reaper reaper_;
  Preloader preloader_;
  ImportHints hints_;
  Doorway doorway_;
  StoreHost store_;
  std::shared_ptr<Workers> workers_;
  std::optional<DeviceWatch> devices_;
  std::optional<ShellCommand> health_check_;
  Hooks hooks_;
  checkpoints::Service checkpoints_;
  std::optional<v1::Holdings> unreported_;
  // Set while the node has nothing left to do but to write a checkpoint.
  std::optional<Ending> ending_;
  absl::Duration write_by_ = absl::InfiniteDuration();
  bool quiet_;
  int exit_code_ = 0;
  FlushLimit flush_limit_;
  Timer tick_;
  SignalInbox signals_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_AGENT_H_
