#include "lib/rpc/server.h"

#include <grpcpp/passive_listener.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/str_replace.h"
#include "lib/os/net.h"
#include "lib/rpc/outbox.h"
#include "proto/service.grpc.pb.h"

namespace ptlaunch::rpc {
namespace {

// gRPC names a peer "ipv4:10.0.0.1:80" or "ipv6:%5B::1%5D:80".
std::string AddressOfPeer(std::string_view peer) {
  peer.remove_prefix(peer.find(':') + 1);
  const std::string host = absl::StrReplaceAll(peer.substr(0, peer.rfind(':')),
                                               {{"%5B", ""}, {"%5D", ""}, {"%25", "%"}});
  return ParseAddress(host).value_or(host);
}

}  // namespace

class Server::Service final : public v1::Coordinator::CallbackService {
 public:
  // gRPC's threads only post to the loop, which owns all of a stream's state.
  class Stream final : public grpc::ServerBidiReactor<v1::AgentState, v1::Directive> {
   public:
    Stream(Service& service, std::string peer_address)
        : service_(service), id_(++service.last_id_), peer_address_(std::move(peer_address)) {}

    void Start() {
      service_.streams_.emplace(id_, this);
      StartRead(&incoming_);
    }

    void Send(v1::Directive directive) {
      outbox_.Put(std::move(directive));
      Flush();
    }

    void Close() {
      service_.streams_.erase(id_);
      closing_ = true;
      Flush();
    }

   private:
    void Flush() {
      if (const v1::Directive* directive = outbox_.Take()) StartWrite(directive);
      if (closing_ && outbox_.empty() && !std::exchange(finished_, true)) Finish(grpc::Status::OK);
    }

    void OnReadDone(bool ok) override {
      service_.loop_.Post([this, ok] {
        if (closing_) return;
        if (!ok) {
          Close();
          service_.handlers_.on_closed(id_);
          return;
        }
        service_.handlers_.on_state(id_, peer_address_, std::move(incoming_));
        if (!closing_) StartRead(&incoming_);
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
    std::string peer_address_;
    v1::AgentState incoming_;
    Outbox<v1::Directive> outbox_;
    bool closing_ = false;
    bool finished_ = false;
  };

  Service(EventLoop& loop, uint64_t coordinator_id, Handlers handlers)
      : loop_(loop), coordinator_id_(coordinator_id), handlers_(std::move(handlers)) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), listener_);
    server_ = builder.BuildAndStart();
    CHECK(server_ != nullptr);
  }

  void Serve(Fd connection) { listener_->AcceptConnectedFd(connection.Release()).IgnoreError(); }

  Stream* Find(StreamId id) {
    const auto entry = streams_.find(id);
    return entry == streams_.end() ? nullptr : entry->second;
  }

  grpc::ServerBidiReactor<v1::AgentState, v1::Directive>* Attend(
      grpc::CallbackServerContext* context) override {
    auto* stream = new Stream(*this, AddressOfPeer(context->peer()));
    loop_.Post([stream] { stream->Start(); });
    return stream;
  }

  grpc::ServerUnaryReactor* Identify(grpc::CallbackServerContext* context,
                                     const v1::IdentifyRequest*, v1::Identity* identity) override {
    identity->set_coordinator_id(coordinator_id_);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  EventLoop& loop_;
  uint64_t coordinator_id_;
  Handlers handlers_;
  std::atomic<StreamId> last_id_ = 0;
  absl::flat_hash_map<StreamId, Stream*> streams_;
  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
  std::unique_ptr<grpc::Server> server_;
};

Server::Server(EventLoop& loop, uint64_t coordinator_id, Handlers handlers)
    : service_(std::make_unique<Service>(loop, coordinator_id, std::move(handlers))) {}

Server::~Server() = default;

void Server::Serve(Fd connection) { service_->Serve(std::move(connection)); }

void Server::Send(StreamId id, v1::Directive directive) {
  if (auto* stream = service_->Find(id)) stream->Send(std::move(directive));
}

void Server::Close(StreamId id) {
  if (auto* stream = service_->Find(id)) stream->Close();
}

}  // namespace ptlaunch::rpc
