#include "lib/rpc/server.h"

#include <grpcpp/passive_listener.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "lib/os/net.h"
#include "lib/rpc/health.h"
#include "lib/rpc/outbox.h"
#include "lib/rpc/probation.h"
#include "lib/rpc/request.h"
#include "lib/rpc/security.h"
#include "proto/service.grpc.pb.h"

namespace ptlaunch::rpc {
namespace {

// gRPC names a peer "ipv4:10.0.0.1:80" or "ipv6:%5B::1%5D:80".
HostPort PeerOf(const grpc::CallbackServerContext& context) {
  const std::string name = context.peer();
  const size_t start = name.find(':') + 1;
  const size_t end = name.rfind(':');
  const std::string host = absl::StrReplaceAll(name.substr(start, end - start),
                                               {{"%5B", ""}, {"%5D", ""}, {"%25", "%"}});
  HostPort peer{ParseAddress(host).value_or(host)};
  std::ignore = absl::SimpleAtoi(name.substr(end + 1), &peer.port);
  return peer;
}

Tokens TokensOf(const grpc::CallbackServerContext& context) {
  const auto find = [&](const char* key) {
    const auto entry = context.client_metadata().find(key);
    return entry == context.client_metadata().end()
               ? ""
               : std::string(entry->second.data(), entry->second.size());
  };
  return {find(kJobTokenKey), find(kCoordinatorTokenKey)};
}

// The buffer refers to the shared parts, and keeps them alive until gRPC has written them.
grpc::ByteBuffer Serialise(const SplitDirective& directive) {
  std::vector<grpc::Slice> slices = {grpc::Slice(directive.own.SerializeAsString())};
  for (const SharedPart& part : directive.shared) {
    slices.emplace_back(
        const_cast<char*>(part->data()), part->size(),
        [](void* reference) { delete static_cast<SharedPart*>(reference); }, new SharedPart(part));
  }
  return {slices.data(), slices.size()};
}

// The methods work on bytes, so that directives can share bytes and ParseRequest() can unpack.
using ServiceBase =
    v1::Coordinator::WithRawCallbackMethod_Attend<v1::Coordinator::WithRawCallbackMethod_Identify<
        v1::Coordinator::WithRawCallbackMethod_Control<v1::Coordinator::Service>>>;
using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

}  // namespace

class Server::Service final : public ServiceBase {
 public:
  // gRPC's threads only post to the loop, which owns all of a stream's state.
  class Stream final : public Reactor {
   public:
    Stream(Service& service, HostPort peer)
        : service_(service), id_(StreamId{++service.last_id_}), peer_(std::move(peer)) {}

    void Start(Tokens tokens) {
      service_.streams_.emplace(id_, this);
      service_.handlers_.on_opened(id_, std::move(tokens));
      if (closing_) return;
      service_.probation_.Pass(peer_.ToString());
      StartRead(&incoming_);
    }

    void Send(const SplitDirective& directive) {
      outbox_.Put(Serialise(directive));
      service_.FlushSoon(id_);
    }

    void Close() {
      service_.streams_.erase(id_);
      closing_ = true;
      if (std::exchange(is_node_, false)) service_.CountNodes(-1);
      Flush();
    }

    void Flush() {
      if (const grpc::ByteBuffer* directive = outbox_.Take()) StartWrite(directive);
      if (closing_ && outbox_.empty() && !std::exchange(finished_, true)) Finish(status_);
    }

   private:
    void OnReadDone(bool ok) override {
      v1::AgentState state;
      grpc::Status status = ok ? ParseRequest(incoming_, kMaxStateSize, state) : grpc::Status::OK;
      incoming_.Clear();
      service_.loop_.Post(
          [this, ok, status = std::move(status), state = std::move(state)]() mutable {
            if (closing_) return;
            if (!ok || !status.ok()) {
              status_ = std::move(status);
              Close();
              service_.handlers_.on_closed(id_);
              return;
            }
            service_.handlers_.on_state(id_, peer_.host, std::move(state));
            if (closing_) return;
            if (!std::exchange(is_node_, true)) service_.CountNodes(1);
            StartRead(&incoming_);
          });
    }

    void OnWriteDone(bool) override {
      service_.loop_.Post([this] {
        outbox_.Written();
        Flush();
      });
    }

    // This is the last reaction, and the loop runs tasks in order.
    void OnDone() override {
      service_.loop_.Post([self = std::unique_ptr<Stream>(this)] {});
    }

    Service& service_;
    StreamId id_;
    HostPort peer_;
    grpc::ByteBuffer incoming_;
    Outbox<grpc::ByteBuffer> outbox_;
    // The coordinator has taken a state from this stream.
    bool is_node_ = false;
    grpc::Status status_;
    bool closing_ = false;
    bool finished_ = false;
  };

  Service(EventLoop& loop, Options options, Handlers handlers)
      : loop_(loop),
        options_(std::move(options)),
        handlers_(std::move(handlers)),
        probation_(loop) {
    constexpr int kIdleMillis = 60'000;
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    if (options_.health_checks) builder.RegisterCallbackGenericService(&health_);
    builder.SetMaxReceiveMessageSize(kMaxStateSize);
    CountNodes(0);
    builder.SetResourceQuota(quota_);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);  // See request.h.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMillis);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kIdleMillis);
    // Both cost time for each connection, and messages are small.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.experimental().AddPassiveListener(
        options_.tls.on() ? ServerTls(options_.tls) : grpc::InsecureServerCredentials(), listener_);
    server_ = builder.BuildAndStart();
    CHECK(server_ != nullptr);
  }

  void Serve(Fd connection) {
    if (probation_.Begin(connection.get()))
      listener_->AcceptConnectedFd(connection.Release()).IgnoreError();
  }

  Stream* Find(StreamId id) {
    const auto entry = streams_.find(id);
    return entry == streams_.end() ? nullptr : entry->second;
  }

  Reactor* Attend(grpc::CallbackServerContext* context) override {
    auto* stream = new Stream(*this, PeerOf(*context));
    loop_.Post([stream, tokens = TokensOf(*context)] { stream->Start(tokens); });
    return stream;
  }

  grpc::ServerUnaryReactor* Identify(grpc::CallbackServerContext* context, const grpc::ByteBuffer*,
                                     grpc::ByteBuffer* reply) override {
    v1::Identity identity;
    identity.set_coordinator_id(options_.coordinator_id);
    identity.set_job_id(options_.job_id);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    *reply = ToBytes(identity);
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  grpc::ServerUnaryReactor* Control(grpc::CallbackServerContext* context,
                                    const grpc::ByteBuffer* bytes,
                                    grpc::ByteBuffer* reply) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    v1::ControlRequest request;
    if (const grpc::Status status = ParseRequest(*bytes, kMaxCommandSize, request); !status.ok()) {
      reactor->Finish(status);
      return reactor;
    }
    loop_.Post([this, reactor, reply, request = std::move(request), tokens = TokensOf(*context),
                peer = PeerOf(*context)] {
      const CallId call{++last_id_};
      calls_[call] = {reactor, reply};
      handlers_.on_command(call, tokens, request);
      if (last_refused_ != call) probation_.Pass(peer.ToString());
    });
    return reactor;
  }

  void Reply(CallId id, const v1::ControlReply& reply) {
    if (!reply.error().empty()) last_refused_ = id;
    const auto [reactor, bytes] = calls_.extract(id).mapped();
    *bytes = ToBytes(reply);
    reactor->Finish(grpc::Status::OK);
  }

 private:
  // The quota covers the callers on probation, and two messages of the largest size for each node.
  // It never shrinks, because a connection keeps its memory for a while after its stream has ended.
  void CountNodes(int change) {
    constexpr size_t kForStrangers = 128 << 20;
    nodes_ += change;
    most_nodes_ = std::max(most_nodes_, nodes_);
    quota_.Resize(kForStrangers + (size_t{2} * kMaxStateSize * most_nodes_));
  }

  // Writing to thousands of streams takes seconds, and their answers would pile up in memory
  // meanwhile. So the loop writes to a few streams, and then handles the answers that have come.
  void FlushSoon(StreamId id) {
    if (unflushed_.empty()) loop_.Post([this] { FlushSome(); });
    unflushed_.push_back(id);
  }

  void FlushSome() {
    constexpr int kStreamsAtOnce = 64;
    for (int i = 0; i < kStreamsAtOnce && !unflushed_.empty(); ++i) {
      if (Stream* stream = Find(unflushed_.front())) stream->Flush();
      unflushed_.pop_front();
    }
    if (!unflushed_.empty()) loop_.Post([this] { FlushSome(); });
  }

  EventLoop& loop_;
  Options options_;
  absl::flat_hash_map<CallId, std::pair<grpc::ServerUnaryReactor*, grpc::ByteBuffer*>> calls_;
  CallId last_refused_{};
  Handlers handlers_;
  Probation probation_;
  HealthService health_;
  grpc::ResourceQuota quota_;
  int nodes_ = 0;
  int most_nodes_ = 0;
  std::atomic<uint64_t> last_id_ = 0;
  absl::flat_hash_map<StreamId, Stream*> streams_;
  std::deque<StreamId> unflushed_;
  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
  std::unique_ptr<grpc::Server> server_;
};

Server::Server(EventLoop& loop, Options options, Handlers handlers)
    : service_(std::make_unique<Service>(loop, std::move(options), std::move(handlers))) {}

Server::~Server() = default;

void Server::Serve(Fd connection) { service_->Serve(std::move(connection)); }

void Server::Send(StreamId id, const SplitDirective& directive) {
  if (auto* stream = service_->Find(id)) stream->Send(directive);
}

void Server::Reply(CallId call, const v1::ControlReply& reply) { service_->Reply(call, reply); }

void Server::Close(StreamId id) {
  if (auto* stream = service_->Find(id)) stream->Close();
}

}  // namespace ptlaunch::rpc
