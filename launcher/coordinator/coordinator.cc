#include "launcher/coordinator/coordinator.h"

#include <utility>

#include "absl/functional/overload.h"

namespace ptlaunch::coordinator {

Coordinator::Coordinator(EventLoop& loop, const Config& config,
                         std::function<void(std::string)> say)
    : core_(config),
      say_(std::move(say)),
      server_(loop, config.coordinator_id,
              {.on_state =
                   [this](StreamId stream, const std::string& peer, v1::AgentState state) {
                     Handle(StateReceived{stream, peer, std::move(state)});
                   },
               .on_closed = [this](StreamId stream) { Handle(StreamClosed{stream}); }}),
      tick_(loop, [this] {
        Handle(Tick{});
        tick_.Start(kTickInterval);
      }) {
  tick_.Start(kTickInterval);
}

void Coordinator::Serve(Fd connection) { server_.Serve(std::move(connection)); }

void Coordinator::Handle(const Event& event) {
  for (Effect& effect : core_.Handle(MonotonicNow(), event)) {
    std::visit(absl::Overload{
                   [this](Send& send) { server_.Send(send.stream, std::move(send.directive)); },
                   [this](CloseStream& close) { server_.Close(close.stream); },
                   [this](Say& say) { say_(std::move(say.text)); },
               },
               effect);
  }
}

}  // namespace ptlaunch::coordinator
