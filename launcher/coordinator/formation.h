// Decides when the next generation forms, which nodes are its members, and which ranks each holds.
// A job with a range of sizes waits for more nodes until the last call, a fixed time after it first
// has enough.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_FORMATION_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_FORMATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "launcher/coordinator/config.h"
#include "launcher/coordinator/ledger.h"
#include "launcher/coordinator/roster.h"
#include "launcher/coordinator/selection.h"

namespace ptlaunch::coordinator {

// Whether the job should rather use another node than this one.
bool IsLastResort(const Node& node, const Ledger& ledger);

class Formation {
 public:
  struct Plan {
    // By node rank.
    std::vector<std::pair<AgentId, v1::Ticket>> members;
    v1::Directive::OpenStore open_store;
  };

  explicit Formation(const Config& config);

  // `is_restart` if the job has run before, so that it need not wait for further nodes.
  bool IsDue(absl::Duration now, const Roster& roster, bool is_restart);
  // `shared` has the fields that do not depend on the members. Unset if the layout fits no choice
  // of the nodes, and then misfit() says why.
  std::optional<Plan> Form(const Roster& roster, const Ledger& ledger, v1::Ticket shared);
  const std::string& misfit() const { return misfit_; }
  // How many nodes a running generation of `size` nodes would gain by a restart now. `is_whole` if
  // all its members are still at work.
  int Growth(absl::Duration now, const Roster& roster, const Ledger& ledger, int size,
             bool is_whole);
  void CancelLastCall() { last_call_.reset(); }

  Seating& seating() { return seating_; }
  const Seating& seating() const { return seating_; }
  // The launcher's store cannot serve these workers, so from now on rank 0 hosts PyTorch's own.
  void UseWorkerStore() { worker_store_ = true; }

  v1::Directive WhatItWaitsFor(const Roster& roster) const;

 private:
  bool LastCallIsOver(absl::Duration now);
  topology::Result<Selection> Select(const Roster& roster, const Ledger& ledger) const;

  Config config_;
  bool worker_store_;
  // On the coordinator's clock, which starts at 0.
  absl::Duration earliest_new_run_;
  Seating seating_;
  // The job has used its last restart.
  bool is_last_chance_ = false;
  std::optional<absl::Duration> last_call_;
  // The roster's version when the layout last fitted no new generation, and why it did not.
  uint64_t misfit_version_ = 0;
  std::string misfit_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_FORMATION_H_
