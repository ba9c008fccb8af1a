// Usage: echo_server PORT. The floor for a coordinator: gRPC's callback API, tuned alike, which
// answers each state with an empty directive.
#include <grpcpp/grpcpp.h>

#include <string>

#include "lib/os/spawn.h"
#include "proto/service.grpc.pb.h"

namespace ptlaunch {
namespace {

class Stream final : public grpc::ServerBidiReactor<v1::AgentState, v1::Directive> {
 public:
  Stream() { StartRead(&state_); }

  void OnReadDone(bool ok) override { ok ? StartWrite(&directive_) : Finish(grpc::Status::OK); }
  void OnWriteDone(bool) override { StartRead(&state_); }
  void OnDone() override { delete this; }

 private:
  v1::AgentState state_;
  v1::Directive directive_;
};

class Echo final : public v1::Coordinator::CallbackService {
  grpc::ServerBidiReactor<v1::AgentState, v1::Directive>* Attend(
      grpc::CallbackServerContext*) override {
    return new Stream;
  }
};

}  // namespace
}  // namespace ptlaunch

int main(int, char** argv) {
  ptlaunch::RaiseOpenFileLimit();
  ptlaunch::Echo echo;
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddListeningPort(std::string("127.0.0.1:") + argv[1], grpc::InsecureServerCredentials());
  builder.RegisterService(&echo).BuildAndStart()->Wait();
}
