#include "launcher/coordinator/coordinator.h"

#include <utility>

#include "absl/functional/overload.h"
#include "lib/os/net.h"

namespace ptlaunch::coordinator {
namespace {

constexpr StreamId kOwnStream{UINT64_MAX};

}  // namespace

Coordinator::Coordinator(EventLoop& loop, const HubConfig& config, const TlsFiles& tls,
                         std::function<void(std::string)> say)
    : loop_(loop),
      hub_(config),
      options_{.coordinator_id = config.id,
               .job_id = config.job ? config.job->settings.job_id() : "",
               .tls = tls,
               .health_checks = !config.job},
      say_(std::move(say)),
      tick_(loop, [this] {
        Handle(Tick{});
        tick_.Start(kTickInterval);
      }) {
  tick_.Start(absl::ZeroDuration());
}

void Coordinator::StartServer() {
  if (!server_) {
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
}

void Coordinator::Serve(Fd connection) {
  StartServer();
  server_->Serve(std::move(connection));
}

void Coordinator::AttachOwnAgent(const Tokens& tokens,
                                 std::function<void(v1::Directive)> on_directive) {
  to_own_agent_ = std::move(on_directive);
  Handle(StreamOpened{kOwnStream, tokens});
}

void Coordinator::FromOwnAgent(v1::AgentState state) {
  loop_.Post([this, state = std::move(state)]() mutable {
    Handle(StateReceived{kOwnStream, std::string(kLoopbackAddress), std::move(state)});
  });
}

void Coordinator::Handle(const Event& event) {
  const auto carry_out = absl::Overload{
      [this](Send& send) {
        send.stream == kOwnStream ? to_own_agent_(send.directive.Whole())
                                  : server_->Send(send.stream, send.directive);
      },
      [this](CloseStream& close) {
        if (close.stream != kOwnStream) server_->Close(close.stream);
      },
      [this](Reply& reply) { server_->Reply(reply.call, std::move(reply.reply)); },
      [this](Say& say) { say_(std::move(say.text)); },
  };
  for (Effect& listed : hub_.Handle(MonotonicNow(), event)) {
    // A broadcast has an effect for each node, so each effect is freed once it is carried out.
    Effect effect = std::move(listed);
    std::visit(carry_out, effect);
  }
}

}  // namespace ptlaunch::coordinator
