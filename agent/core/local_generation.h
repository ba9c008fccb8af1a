// This node's part in one generation: its workers, their exchanges, and how they ended. The agent
// reports it until the next generation replaces it, so nothing in it needs a reset.
#ifndef PTLAUNCH_AGENT_CORE_LOCAL_GENERATION_H_
#define PTLAUNCH_AGENT_CORE_LOCAL_GENERATION_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "agent/core/config.h"
#include "agent/core/events.h"
#include "agent/core/pace.h"
#include "agent/core/progress.h"
#include "lib/failure/blame.h"

namespace ptlaunch::agent {

class LocalGeneration {
 public:
  // With `nproc` 0, the generation was stopped before this node had started any worker.
  // `is_check` if the workers run the pairwise check.
  LocalGeneration(absl::Duration now, int64_t number, int nproc, Progress::LongestGaps learnt,
                  bool is_check);

  int64_t number() const { return number_; }
  // Some process of the generation is still alive.
  bool busy() const { return busy_; }
  bool is_check() const { return is_check_; }
  bool was_signalled() const { return !signals_sent_.empty(); }
  bool has_failure() const { return blame_.cause().has_value(); }
  // Why the coordinator stopped the generation, if it has.
  const std::optional<v1::Cause>& stop_cause() const { return stop_cause_; }
  // What ended the generation, as far as this node knows without a verdict.
  std::optional<v1::Cause> KnownFailure() const;
  v1::AgentState::Activity ActivityAt(absl::Duration now, const Timeouts& timeouts) const;
  // `with_answered` also repeats the offers that were answered, for a new coordinator.
  void CopyTo(absl::Duration now, v1::AgentState& state, bool with_answered) const;

  Offers& offers() { return offers_; }
  Progress& progress() { return progress_; }
  Pace& pace() { return pace_; }
  void SetStopCause(const v1::Cause& cause) { stop_cause_ = cause; }
  void SetStoreUnfit() { store_unfit_ = true; }
  void SetDumpSignalled() { dump_signalled_ = true; }
  // Returns whether the coordinator should hear of it. Each rank logs the same timeout.
  bool NoteLoggedTimeout(absl::Duration now);
  // Returns whether this is the generation's first such request.
  bool AskForReplacement(std::string_view reason);
  // Returns whether the notice is new.
  bool NoteNotice(const std::string& text) { return std::exchange(notice_, text) != text; }
  // Returns whether the node's first suspect has changed.
  bool Fail(const v1::Cause& cause) { return blame_.Report(cause) != Blame::Change::kNone; }

  // Returns the failure, if the worker failed by itself.
  std::optional<v1::Cause> TakeExit(absl::Duration now, const WorkerExited& exited,
                                    const v1::Ticket& ticket, const Config& config);
  // Returns the failure, if the worker has raised an error of its own and is still exiting.
  std::optional<v1::Cause> TakeRecords(const v1::Records& records, const v1::Ticket& ticket,
                                       const Config& config);
  void TakeEnd(const WorkersGone& gone);
  void GiveUpOnWorkers() { busy_ = false; }

  // Puts off stopping the workers until at most `longest` after the first such call.
  void Hold(absl::Duration now, absl::Duration longest);
  bool HoldIsOver(absl::Duration now) const { return now >= hold_ends_; }

  // Starts the grace period. Returns false if the workers are gone, or have had this signal.
  bool NoteSignal(int signal, absl::Duration grace_ends);
  // Returns true once, when the grace period is over.
  bool KillIsDue(absl::Duration now);
  // Infinite unless the workers have been told to stop, and have not been killed yet.
  absl::Duration GraceLeft(absl::Duration now) const;
  // Whether the workers are stopping, and one has exited since this last returned true.
  bool TakeNewsOfExits();

 private:
  int64_t number_;
  int nproc_;
  bool is_check_;
  bool busy_;
  bool succeeded_ = false;
  bool store_unfit_ = false;
  bool dump_signalled_ = false;
  int logged_timeouts_ = 0;
  absl::Duration last_logged_timeout_ = -absl::InfiniteDuration();
  std::string notice_;
  std::vector<int> exited_ranks_;
  size_t exits_told_ = 0;
  int succeeded_workers_ = 0;
  int stopped_workers_ = 0;
  int failed_alike_ = 0;
  std::string replacement_reason_;
  std::vector<v1::Cause> failures_;
  Blame blame_;
  std::optional<v1::Cause> stop_cause_;
  std::optional<absl::Duration> hold_began_;
  absl::Duration hold_ends_ = absl::InfiniteDuration();
  std::set<int> signals_sent_;
  std::optional<absl::Duration> kill_at_;
  Offers offers_;
  Progress progress_;
  Pace pace_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_LOCAL_GENERATION_H_
