#include "launcher/coordinator/coordinator.h"

#include <cerrno>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "lib/os/net.h"
#include "lib/os/shortage.h"
#include "lib/rpc/runtime.h"

namespace ptlaunch::coordinator {
namespace {

constexpr StreamId kOwnStream{UINT64_MAX};

}  // namespace

Coordinator::Coordinator(EventLoop& loop, const HubConfig& config, const TlsFiles& tls,
                         std::function<void(std::string)> say)
    : loop_(loop),
      hub_(config),
      options_{.coordinator_id = config.id,
               .job_id = config.job && config.tells_job_id ? config.job->settings.job_id() : "",
               .tls = tls,
               .health_checks = !config.job},
      say_(std::move(say)),
      tick_(loop, [this] {
        Handle(Tick{});
        tick_.Start(kTickInterval);
      }) {
  tick_.Start(absl::ZeroDuration());
}

absl::Status Coordinator::StartServer() {
  if (!server_) {
    if (absl::Status status = rpc::StartRuntime(); !status.ok()) return status;
    server_.emplace(
        loop_, options_,
        rpc::Server::Handlers{
            .on_opened = [this](StreamId stream,
                                Tokens tokens) { Handle(StreamOpened{stream, std::move(tokens)}); },
            .on_state =
                [this](StreamId stream, const std::string& peer, v1::AgentState state) {
                  Handle(StateReceived{stream, peer, std::move(state)});
                },
            .on_closed = [this](StreamId stream) { Handle(StreamClosed{stream}); },
            .on_command =
                [this](CallId call, Tokens tokens, v1::ControlRequest request) {
                  Handle(Command{call, std::move(tokens), std::move(request)});
                }});
  }
  return absl::OkStatus();
}

void Coordinator::Serve(Fd connection) {
  if (!server_ && MonotonicNow() < next_start_) return;
  const absl::Status status = LeavesFree(connection.get(), ReservedDescriptors())
                                  ? StartServer()
                                  : SystemError(EMFILE, "no descriptor to spare");
  if (status.ok()) return server_->Serve(std::move(connection));
  // An attempt to start takes the last free threads for a moment, which the workers may need.
  next_start_ = MonotonicNow() + absl::Seconds(10);
  if (!std::exchange(told_of_shortage_, true))
    say_(absl::StrCat("warning: the coordinator turns callers away: ", status.message()));
}

void Coordinator::AttachOwnAgent(const Tokens& tokens,
                                 std::function<void(v1::Directive)> on_directive) {
  to_own_agent_ = std::move(on_directive);
  Handle(StreamOpened{kOwnStream, tokens, /*in_process=*/true});
}

void Coordinator::FromOwnAgent(v1::AgentState state) {
  loop_.Post([this, state = std::move(state)]() mutable {
    Handle(StateReceived{kOwnStream, std::string(kLoopbackAddress), std::move(state)});
  });
}

void Coordinator::CarryOut(std::vector<Effect> effects) {
  const auto carry_out = absl::Overload{
      [this](Send& send) {
        send.stream == kOwnStream ? to_own_agent_(send.directive.Whole())
                                  : server_->Send(send.stream, send.directive);
      },
      [this](CloseStream& close) {
        if (close.stream != kOwnStream) server_->Close(close.stream);
      },
      [this](Reply& reply) { server_->Reply(reply.call, reply.reply); },
      [this](Say& say) { say_(std::move(say.text)); },
  };
  for (Effect& listed : effects) {
    // A broadcast has an effect for each node, so each effect is freed once it is carried out.
    Effect effect = std::move(listed);
    std::visit(carry_out, effect);
  }
}

}  // namespace ptlaunch::coordinator
