#include "lib/rpc/health.h"

#include <atomic>

#include "google/protobuf/wrappers.pb.h"
#include "lib/rpc/request.h"

namespace ptlaunch::rpc {
namespace {

// Check answers once. Watch answers once and then stays open, since the answer never changes.
class HealthCall final : public grpc::ServerGenericBidiReactor {
 public:
  explicit HealthCall(bool is_watch) : is_watch_(is_watch) { StartRead(&request_); }

 private:
  // The request and the reply each have one field, so they are encoded as these wrappers are.
  using ServiceName = google::protobuf::StringValue;
  using ServingStatus = google::protobuf::Int32Value;
  static constexpr int kServing = 1;
  static constexpr int kServiceUnknown = 3;

  void OnReadDone(bool) override {
    ServiceName service;
    if (const grpc::Status status = ParseRequest(request_, kMaxCommandSize, service); !status.ok())
      return Finish(status);
    // The empty name stands for the whole server.
    const bool is_known = service.value().empty();
    if (!is_known && !is_watch_) return Finish({grpc::StatusCode::NOT_FOUND, "unknown service"});
    ServingStatus status;
    status.set_value(is_known ? kServing : kServiceUnknown);
    reply_ = ToBytes(status);
    is_watch_ ? StartWrite(&reply_) : StartWriteAndFinish(&reply_, {}, grpc::Status::OK);
  }

  // A watch finishes when it has both written and been cancelled. gRPC tells of these two events in
  // either order, and from different threads.
  void OnWriteDone(bool) override { FinishAtSecondEvent(); }
  void OnCancel() override { FinishAtSecondEvent(); }
  void FinishAtSecondEvent() {
    if (has_one_event_.exchange(true)) Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

  bool is_watch_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  std::atomic<bool> has_one_event_ = false;
};

}  // namespace

grpc::ServerGenericBidiReactor* HealthService::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  const bool is_watch = context->method() == "/grpc.health.v1.Health/Watch";
  if (is_watch || context->method() == "/grpc.health.v1.Health/Check")
    return new HealthCall(is_watch);
  return CallbackGenericService::CreateReactor(context);
}

}  // namespace ptlaunch::rpc
