// Connects a Custodian to memory, threads, the data port and the clock.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_VAULT_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_VAULT_H_

#include <functional>
#include <map>
#include <optional>

#include "agent/checkpoints/bin.h"
#include "agent/checkpoints/custodian.h"
#include "agent/checkpoints/data_port.h"
#include "agent/checkpoints/link.h"
#include "lib/os/task_thread.h"

namespace ptlaunch::checkpoints {

class Vault {
 public:
  // `port` is unset in a job of one node. Throws std::system_error if it cannot get its threads.
  Vault(EventLoop& loop, const Job& job, const Link& link, Fd port);

  // Passes an event to the Custodian, and carries out what follows.
  void Tell(const std::function<void(Custodian&)>& event);
  const Custodian& custodian() const { return custodian_; }

 private:
  void Start(const Chore& chore);
  void Finish(ChoreId id, Outcome outcome);
  std::variant<DataPort::Admitted, v1::Shipment> Admit(const v1::Shipment& request);
  void Hand(const Deliver& deliver);

  EventLoop& loop_;
  const Job& job_;
  const Link& link_;
  uint64_t key_;
  Custodian custodian_;
  std::map<BinId, Bin> bins_;
  // A write can take minutes, and must hold up neither a save nor a restore.
  TaskThread writer_;
  TaskThread helper_;
  std::optional<DataPort> port_;
  Timer tick_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_VAULT_H_
