#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_

#include <functional>
#include <optional>
#include <string>

#include "launcher/coordinator/hub.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/rpc/server.h"

namespace ptlaunch::coordinator {

// Connects a Hub to gRPC and the clock.
class Coordinator {
 public:
  Coordinator(EventLoop& loop, const HubConfig& config, const TlsFiles& tls,
              std::function<void(std::string)> say);

  // gRPC takes longer to start than all the rest of a one-node launch. So the server starts with
  // its first caller, unless an owner that expects callers starts it earlier.
  absl::Status StartServer();
  // Refuses the caller, with one warning, while descriptors or threads are short.
  void Serve(Fd connection);

  // The agent of the hosting node is in this process, and its messages pass in memory.
  void AttachOwnAgent(const Tokens& tokens, std::function<void(v1::Directive)> on_directive);
  void FromOwnAgent(v1::AgentState state);

  // See Hub.
  std::optional<v1::Claim> claim() const { return hub_.claim(); }
  void Yield(const v1::Claim& beaten, const v1::Place& winner) {
    CarryOut(hub_.Yield(beaten, winner));
  }
  // For a coordinator that has stepped down, and whose node takes the job over again.
  void Reopen(const HubConfig& config) { hub_.Reopen(config); }

 private:
  void Handle(const Event& event) { CarryOut(hub_.Handle(MonotonicNow(), event)); }
  void CarryOut(std::vector<Effect> effects);

  EventLoop& loop_;
  Hub hub_;
  rpc::Server::Options options_;
  std::function<void(std::string)> say_;
  std::function<void(v1::Directive)> to_own_agent_;
  std::optional<rpc::Server> server_;
  bool told_of_shortage_ = false;
  absl::Duration next_start_ = -absl::InfiniteDuration();
  Timer tick_;
};

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_COORDINATOR_H_
