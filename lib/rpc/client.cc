#include "lib/rpc/client.h"

#include <grpcpp/create_channel_posix.h>

#include <utility>

#include "absl/time/clock.h"
#include "lib/rpc/outbox.h"
#include "proto/service.grpc.pb.h"

namespace ptlaunch::rpc {
namespace {

std::unique_ptr<v1::Coordinator::Stub> MakeStub(Fd connection) {
  return v1::Coordinator::NewStub(
      grpc::CreateInsecureChannelFromFd("coordinator", connection.Release()));
}

}  // namespace

// gRPC's threads only post to the loop, which owns all of the stream's state.
class Client::Stream final : public grpc::ClientBidiReactor<v1::AgentState, v1::Directive> {
 public:
  Stream(EventLoop& loop, Fd connection, Handlers handlers)
      : loop_(loop), handlers_(std::move(handlers)), stub_(MakeStub(std::move(connection))) {}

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
    if (const v1::AgentState* state = outbox_.Take()) StartWrite(state);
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

Client::Client(EventLoop& loop, Fd connection, Handlers handlers)
    : stream_(std::make_shared<Stream>(loop, std::move(connection), std::move(handlers))) {
  stream_->Start(stream_);
}

Client::~Client() { stream_->Cancel(); }

void Client::Send(v1::AgentState state) { stream_->Send(std::move(state)); }

std::optional<uint64_t> Identify(Fd connection, absl::Duration timeout) {
  const auto stub = MakeStub(std::move(connection));
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::Identity identity;
  if (!stub->Identify(&context, {}, &identity).ok()) return std::nullopt;
  return identity.coordinator_id();
}

}  // namespace ptlaunch::rpc
