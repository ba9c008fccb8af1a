// What an agent has been told of the whole job: the history, the ledger, and its own duty. It turns
// the news into messages for the user, events for --on-event and entries for --history, each
// only once.
#ifndef PTLAUNCH_AGENT_CORE_CHRONICLE_H_
#define PTLAUNCH_AGENT_CORE_CHRONICLE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/core/config.h"
#include "agent/core/events.h"
#include "agent/core/step_tally.h"
#include "lib/job/history.h"

namespace ptlaunch::agent {

class Chronicle {
 public:
  explicit Chronicle(const Config& config)
      : max_restarts_(config.settings.max_restarts()),
        keeps_history_(config.keeps_history),
        shows_times_(config.epoch.has_value()) {}

  History& history() { return history_; }
  const History& history() const { return history_; }
  const v1::Ledger& ledger() const { return ledger_; }
  int64_t last_restart() const { return last_restart_; }
  // Whether a successor would carry the job on if the coordinator were lost now.
  bool may_fail_over() const { return on_loss_ || goodbye_; }
  bool successor_needs_proof() const { return !on_silence_; }
  bool in_doubt() const { return in_doubt_; }
  // Whether this node must tell of the job's end if the coordinator is gone for good.
  bool stands_in() const { return is_stand_in_ && !may_fail_over(); }

  struct Role {
    bool hosts_coordinator = false;
    // The node has been a member of the generation that has ended last, or hosts the coordinator.
    bool tells_of_restart = false;
    bool is_leaving = false;
    bool has_verdict = false;
  };
  std::vector<Effect> Take(const v1::Directive& directive, Role role);
  // Adds the ledger for a coordinator that may lack it.
  void CopyTo(v1::AgentState& state, bool link_is_new) const;

  // The job's last line about its hosts. Empty if there is nothing to say.
  std::string DescribeHosts() const;
  // Unset unless it is this node's duty to tell of the end. `lost_coordinator` if the node has
  // given up on the coordinator.
  std::optional<JobEvent> EndEvent(const Ending& ending, const std::string& message,
                                   bool has_verdict, bool lost_coordinator) const;

  // A run that is killed outright writes no end, so the history is told now and then how far the
  // running generation has come.
  std::optional<HistoryEntry> ProgressIfDue(absl::Duration now, const StepTally& steps);
  // The last entries that this node writes to the history.
  std::vector<HistoryEntry> LastEntries(const Ending& ending, bool tells_of_end) const;

 private:
  void TakeLedger(const v1::Ledger& ledger, std::vector<Effect>& effects);
  void TakeTicket(const v1::Ticket& ticket, bool tells, std::vector<Effect>& effects);
  JobEvent NewEvent(JobEvent::Kind kind, std::string summary) const;
  HistoryEntry NewEntry(HistoryEntry::Kind kind, const v1::Generation* generation = nullptr) const;
  bool writes_history() const { return keeps_history_ && runs_hooks(); }
  bool runs_hooks() const { return duty_ == v1::Directive::HERALD && !in_doubt_; }

  int max_restarts_;
  bool keeps_history_;
  bool shows_times_;
  uint64_t run_id_ = 0;
  bool has_written_launch_ = false;
  absl::Duration next_progress_ = -absl::InfiniteDuration();
  History history_;
  v1::Ledger ledger_;
  int64_t coordinators_ledger_version_ = 0;
  int64_t last_restart_ = 0;
  int64_t last_generation_ = 0;
  int restarts_used_ = 0;
  bool has_several_hosts_ = false;
  v1::Directive::Duty duty_ = v1::Directive::NO_DUTY;
  bool is_stand_in_ = false;
  bool was_released_last_ = false;
  bool on_loss_ = false;
  bool on_silence_ = false;
  bool goodbye_ = false;
  bool in_doubt_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_CHRONICLE_H_
