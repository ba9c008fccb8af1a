// All that the agent sees of checkpoints. Until a worker or the coordinator speaks of one, the
// service has no thread, port, timer or slot.
#ifndef PTLAUNCH_AGENT_CHECKPOINTS_SERVICE_H_
#define PTLAUNCH_AGENT_CHECKPOINTS_SERVICE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "agent/checkpoints/link.h"
#include "lib/job/job.h"
#include "lib/os/event_loop.h"
#include "lib/worker/wire.h"
#include "proto/messages.pb.h"

namespace ptlaunch::checkpoints {

class Vault;

// Its threads are never joined, so a service must live as long as the process.
class Service {
 public:
  Service(EventLoop& loop, const Job& job, Link link);
  ~Service();

  void BeginGeneration(const v1::Ticket& ticket);
  void TakeDirective(const v1::Directive& directive);
  void TakeCall(uint64_t call, const wire::Request& request);
  void NoteExit(int local_rank);
  // The workers' grace period has begun.
  void NoteStop();
  // The node is about to exit, so whatever the folder may still need from this node is written now.
  void Close();

  bool has_closed() const;
  bool holds_up_workers() const;

 private:
  bool Open();
  void Seat();

  EventLoop& loop_;
  const Job& job_;
  Link link_;
  bool coordinator_can_ = false;
  // The present generation, for a vault that opens during it.
  std::optional<v1::Ticket> ticket_;
  std::vector<int> exited_;
  std::optional<absl::Duration> deadline_;
  std::unique_ptr<Vault> vault_;
};

}  // namespace ptlaunch::checkpoints

#endif  // PTLAUNCH_AGENT_CHECKPOINTS_SERVICE_H_
