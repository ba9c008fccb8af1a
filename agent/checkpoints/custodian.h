// A node's decisions about checkpoints. It has no clock, thread, socket or memory for the bytes.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_CUSTODIAN_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_CUSTODIAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "agent/checkpoints/desk.h"
#include "agent/checkpoints/node_state.h"
#include "agent/checkpoints/preparation.h"
#include "agent/checkpoints/replication.h"
#include "agent/checkpoints/scribe.h"
#include "proto/transfer.pb.h"

namespace ptlaunch::checkpoints {

// Each method but Advance() only records an event.
class Custodian {
 public:
  // `fixed` holds the fields of the report that never change.
  Custodian(std::string hostname, absl::Duration lease, v1::Holdings fixed);

  void BeginGeneration(const Seat& seat);
  void TakePlan(absl::Duration now, const v1::CheckpointPlan& plan);
  void TakeCall(absl::Duration now, const Call& call);
  void NoteExit(int local_rank) { round_->desk.NoteExit(local_rank); }
  void Hurry(absl::Duration deadline) { round_->desk.Hurry(deadline); }
  // A peer wants to store or to fetch a share. The result is the chore that this node must do for
  // the peer, or else the whole answer.
  std::variant<Chore, v1::Shipment> Admit(const v1::Shipment& request);
  void Finish(absl::Duration now, ChoreId id, Outcome outcome);
  // The node is about to exit.
  void Close() { is_closing_ = true; }

  // Makes every decision that is due. Call it after each event, and as time passes.
  std::vector<Effect> Advance(absl::Duration now);

  bool has_closed() const;
  // A worker is waiting while this node reads or writes a checkpoint.
  bool holds_up_workers() const;

 private:
  // What is about one generation.
  struct Round {
    Desk desk;
    Preparation preparation;
    Replication replication;
  };

  void Report();

  v1::Holdings fixed_;
  NodeState node_;
  std::optional<Round> round_;
  Scribe scribe_;
  bool is_closing_ = false;
  v1::Holdings last_report_;
  absl::Duration last_report_time_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_CUSTODIAN_H_
