#include "launcher/coordinator/job_status.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/directives.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

std::string_view PhaseName(const JobState& job) {
  switch (job.phase()) {
    case Phase::kForming:
      return "forming";
    case Phase::kOpeningStore:
      return "starting";
    // The names are part of the JSON's version 1, so a recovery shows only in `waiting_for`.
    case Phase::kRunning:
    case Phase::kStopping:
    case Phase::kRecovering:
      return job.workers_running() ? "running" : "stopping";
    case Phase::kFinished:
      return job.outcome->succeeded ? "succeeded" : "failed";
  }
  std::unreachable();
}

std::string WaitingFor(const JobState& job) {
  if (job.phase() == Phase::kForming) {
    const v1::Directive directive = WhatFormingWaitsFor(job);
    return absl::StrCat(directive.wait().subject(), ": ", directive.wait().detail());
  }
  if (job.workers_stopping()) {
    const Generation& generation = *job.generation;
    return absl::StrCat("the workers of ",
                        Count(generation.size() - generation.ended_count(), "node"),
                        " to end: ", generation.blame().cause()->summary());
  }
  if (!job.recovery || job.recovery->vacancies().empty()) return "";
  return absl::StrCat(Count(std::ssize(job.recovery->vacancies()), "node"), " to report back");
}

std::string_view StateOf(const JobState& job, const Node& node) {
  if (!node.stream || job.roster.IsOverdue(node)) return "unreachable";
  if (node.draining || node.state.has_leaving()) return "leaving";
  if (!node.member_rank) return job.phase() == Phase::kForming ? "waiting" : "spare";
  return job.generation->member(node.id()).ended ? "done" : PhaseName(job);
}

bool MembersFirst(const v1::NodeStatus* a, const v1::NodeStatus* b) {
  if (a->has_node_rank() != b->has_node_rank()) return a->has_node_rank();
  return a->has_node_rank() ? a->node_rank() < b->node_rank()
                            : NaturalLess(a->hostname(), b->hostname());
}

}  // namespace

v1::JobStatus StatusOf(const JobState& job, absl::Duration now, int64_t unix_millis) {
  v1::JobStatus status;
  *status.mutable_settings() = job.config.settings;
  status.set_phase(PhaseName(job));
  status.set_waiting_for(WaitingFor(job));
  status.set_generation(job.run.generation());
  status.set_restarts_used(job.restarts.used());
  if (job.has_workers()) {
    status.set_world_size(job.generation->shared().world_size());
    status.set_mics_intra_size(job.generation->shared().mics_intra_size());
    job.generation->training().CopyTo(now, status);
  }
  for (const v1::Generation& entry : job.run.history().entries()) {
    v1::Generation& copy = *status.add_history() = entry;
    copy.clear_hosts();
    if (copy.has_cause()) copy.mutable_cause()->clear_evidence();
  }
  if (job.has_workers()) {
    v1::Generation& current = *status.mutable_history()->rbegin();
    job.generation->Account(unix_millis, current);
    *status.mutable_timesheet() = current.timesheet();
  } else {
    *status.mutable_timesheet() =
        job.outcome ? job.outcome->timesheet : job.run.TimesheetAt(unix_millis);
  }
  if (job.checkpoints.are_used()) *status.mutable_checkpoints() = job.checkpoints.Summary();
  *status.mutable_hosts() = job.ledger.content().records();
  for (const auto& [id, node] : job.roster.nodes()) {
    v1::NodeStatus& row = *status.add_nodes();
    row.set_hostname(node.state.node().hostname());
    row.set_state(StateOf(job, node));
    row.set_nproc(node.state.node().nproc());
    row.set_silent_ms(absl::ToInt64Milliseconds(now - node.heard));
    if (!node.member_rank) continue;
    row.set_node_rank(*node.member_rank);
    row.set_base_rank(job.generation->member(id).ticket.base_rank());
  }
  std::sort(status.mutable_nodes()->pointer_begin(), status.mutable_nodes()->pointer_end(),
            MembersFirst);
  return status;
}

}  // namespace ptlaunch::coordinator
