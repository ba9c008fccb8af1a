// All that a coordinator knows about one job. CoordinatorCore changes it. Admission, the directives
// and the status are pure functions of it.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATE_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "launcher/coordinator/announcement.h"
#include "launcher/coordinator/checkpoints.h"
#include "launcher/coordinator/config.h"
#include "launcher/coordinator/formation.h"
#include "launcher/coordinator/generation.h"
#include "launcher/coordinator/ledger.h"
#include "launcher/coordinator/recovery.h"
#include "launcher/coordinator/restart_policy.h"
#include "launcher/coordinator/roster.h"
#include "launcher/coordinator/run_record.h"
#include "launcher/coordinator/successors.h"
#include "launcher/coordinator/survey.h"

namespace ptlaunch::coordinator {

// docs/architecture.md has the diagram.
enum class Phase : uint8_t { kForming, kOpeningStore, kRunning, kStopping, kRecovering, kFinished };

struct JobState {
  struct Outcome {
    bool succeeded = false;
    Announcement verdict;
    std::optional<AgentId> herald;
    bool in_doubt = false;
    v1::Timesheet timesheet;
  };

  explicit JobState(Config given)
      : config(std::move(given)),
        roster(config.settings),
        formation(config),
        restarts(config.settings.max_restarts(), config.timeouts.backoff),
        run(config.coordinator_id),
        ledger(config.evict_after),
        successors(config),
        checkpoints(config) {}

  Phase phase() const {
    if (outcome) return Phase::kFinished;
    if (recovery) return Phase::kRecovering;
    if (!generation) return Phase::kForming;
    if (generation->stage() == Generation::Stage::kOpeningStore) return Phase::kOpeningStore;
    return workers_running() ? Phase::kRunning : Phase::kStopping;
  }
  // These three also hold during a recovery.
  bool workers_running() const { return At(Generation::Stage::kRunning); }
  bool workers_stopping() const { return At(Generation::Stage::kStopping); }
  bool has_workers() const { return workers_running() || workers_stopping(); }
  bool embedded() const { return config.host.has_value(); }
  // Whether this coordinator expects to start no further generation, so that a new node is of no
  // use to the job. Blame that moves to another cause can still change the answer.
  bool IsEnding() const { return IsEndingForGood() || LosesHost(); }
  // Whether the workers are stopping, and the hosting node then leaves without a successor.
  bool LosesHost() const {
    if (!workers_stopping() || !embedded()) return false;
    const Node* host = roster.Find(*config.host);
    return host != nullptr && host->state.has_leaving() && !HandsOver(*host);
  }
  // Whether no other coordinator should start a further generation either.
  bool IsEndingForGood() const {
    if (!workers_stopping()) return outcome.has_value();
    const v1::Cause& cause = *generation->blame().cause();
    return stop_requested || cause.no_restart() ||
           (!restarts.has_budget() && RestartPolicy::Counts(cause, /*can_go_on=*/true));
  }

  // Whether the workers are stopping or have succeeded, and the job may never start again.
  bool MayBeLastGeneration() const {
    return generation->succeeded() || IsEnding() ||
           (workers_stopping() && roster.fit_count() < config.settings.min_nodes());
  }

  // Whether the hosting node, which is leaving, passes the job to a successor. After a signal that
  // leaves too few nodes, the others wait for a replacement at the endpoint instead.
  bool HandsOver(const Node& host) const {
    return (host.draining || roster.fit_count() >= config.settings.min_nodes()) &&
           successors.CanHandOver(roster);
  }

  // The node that does what is done once for the whole job.
  std::optional<AgentId> herald() const {
    if (outcome) return outcome->herald;
    const Node* host = embedded() ? roster.Find(*config.host) : nullptr;
    if (host != nullptr && host->state.node().takes_duty()) return host->id();
    // A node that is on its way out would leave the next node unsure of what it has done already.
    for (const auto& [arrival, id] : roster.volunteers()) {
      if (roster.Find(id)->fit) return id;
    }
    if (roster.volunteers().empty()) return std::nullopt;
    return roster.volunteers().begin()->second;
  }

  Config config;
  Roster roster;
  Formation formation;
  RestartPolicy restarts;
  RunRecord run;
  Ledger ledger;
  Successors successors;
  Checkpoints checkpoints;
  // Unset between generations. The job's last generation stays, for the status.
  std::optional<Generation> generation;
  std::optional<Recovery> recovery;
  std::optional<Survey> survey;
  std::optional<Outcome> outcome;
  bool stop_requested = false;
  bool pair_check_is_due = false;
  // The nodes that have said that they are unfit, and whose hosts the ledger does not blame yet.
  std::map<AgentId, std::pair<v1::Node, std::string>> unjudged;

 private:
  bool At(Generation::Stage stage) const {
    return !outcome && generation && generation->stage() == stage;
  }
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_JOB_STATE_H_
