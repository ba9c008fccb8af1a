#include "lib/rpc/client.h"

#include <grpcpp/create_channel_posix.h>

#include <utility>

#include "absl/time/clock.h"
#include "lib/rpc/outbox.h"
#include "lib/rpc/runtime.h"
#include "lib/rpc/security.h"
#include "proto/service.grpc.pb.h"

namespace ptlaunch::rpc {
namespace {

std::unique_ptr<v1::Coordinator::Stub> MakeStub(Fd connection, const TlsFiles& tls) {
  constexpr int kMaxDirectiveSize = 256 << 20;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxDirectiveSize);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (!tls.on())
    return v1::Coordinator::NewStub(
        grpc::CreateCustomInsecureChannelFromFd("coordinator", connection.Release(), arguments));
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "coordinator");
  return v1::Coordinator::NewStub(
      grpc::experimental::CreateChannelFromFd(connection.Release(), ClientTls(tls), arguments));
}

void AddTokens(const Tokens& tokens, grpc::ClientContext& context) {
  if (!tokens.job.empty()) context.AddMetadata(kJobTokenKey, tokens.job);
  if (!tokens.coordinator.empty()) context.AddMetadata(kCoordinatorTokenKey, tokens.coordinator);
}

}  // namespace

// gRPC's threads only post to the loop, which owns all of the stream's state.
class Client::Stream final : public grpc::ClientBidiReactor<v1::AgentState, v1::Directive> {
 public:
  Stream(EventLoop& loop, Fd connection, const Credentials& credentials, Handlers handlers)
      : loop_(loop),
        handlers_(std::move(handlers)),
        stub_(MakeStub(std::move(connection), credentials.tls)) {
    AddTokens(credentials.tokens, context_);
    context_.set_compression_algorithm(GRPC_COMPRESS_DEFLATE);
  }

  void Start(std::shared_ptr<Stream> self) {
    self_ = std::move(self);
    stub_->async()->Attend(&context_, this);
    AddHold();  // Lets the loop start reads and writes from outside a reaction.
    StartRead(&incoming_);
    StartCall();
  }

  void Send(v1::AgentState state) {
    outbox_.Put(std::move(state));
    Flush();
  }

  void Cancel() {
    cancelled_ = true;
    context_.TryCancel();
  }

 private:
  void Flush() {
    if (closed_) return;
    const v1::AgentState* state = outbox_.Take();
    if (state == nullptr) return;
    // Every node sends its stacks at the same moment, and they are repetitive text. Other states
    // are not worth compressing.
    grpc::WriteOptions options;
    if (state->stacks().empty()) options.set_no_compression();
    StartWrite(state, options);
  }

  void OnReadDone(bool ok) override {
    loop_.Post([this, ok] {
      if (ok) {
        if (!cancelled_) handlers_.on_directive(std::move(incoming_));
        StartRead(&incoming_);
        return;
      }
      closed_ = true;
      RemoveHold();
      if (!cancelled_) handlers_.on_closed();
    });
  }

  void OnWriteDone(bool) override {
    loop_.Post([this] {
      outbox_.Written();
      Flush();
    });
  }

  // This is the last reaction, and the loop runs tasks in order.
  void OnDone(const grpc::Status&) override {
    loop_.Post([self = std::move(self_)] {});
  }

  EventLoop& loop_;
  Handlers handlers_;
  std::unique_ptr<v1::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  std::shared_ptr<Stream> self_;
  v1::Directive incoming_;
  Outbox<v1::AgentState> outbox_;
  bool cancelled_ = false;
  bool closed_ = false;
};

Client::Client(EventLoop& loop, Fd connection, const Credentials& credentials, Handlers handlers)
    : stream_(
          std::make_shared<Stream>(loop, std::move(connection), credentials, std::move(handlers))) {
  stream_->Start(stream_);
}

Client::~Client() { stream_->Cancel(); }

void Client::Send(v1::AgentState state) { stream_->Send(std::move(state)); }

std::optional<v1::Identity> Identify(Fd connection, const TlsFiles& tls, absl::Duration timeout) {
  if (!StartRuntime().ok()) return std::nullopt;
  const auto stub = MakeStub(std::move(connection), tls);
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::Identity identity;
  if (!stub->Identify(&context, {}, &identity).ok()) return std::nullopt;
  return identity;
}

absl::StatusOr<v1::ControlReply> Control(Fd connection, const Credentials& credentials,
                                         const v1::ControlRequest& request,
                                         absl::Duration timeout) {
  if (absl::Status status = StartRuntime(); !status.ok()) return status;
  const auto stub = MakeStub(std::move(connection), credentials.tls);
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  AddTokens(credentials.tokens, context);
  v1::ControlReply reply;
  if (!stub->Control(&context, request, &reply).ok())
    return absl::UnavailableError(
        "no ptlaunch coordinator answers there, or its TLS settings differ");
  if (!reply.error().empty()) return absl::FailedPreconditionError(reply.error());
  return reply;
}

}  // namespace ptlaunch::rpc
