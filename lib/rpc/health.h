#ifndef PTLAUNCH_LIB_RPC_HEALTH_H_
#define PTLAUNCH_LIB_RPC_HEALTH_H_

#include <grpcpp/generic/callback_generic_service.h>

namespace ptlaunch::rpc {

// gRPC's standard health service, grpc.health.v1.Health. It always answers that the server serves.
// gRPC's own version of the service cannot read compressed requests on this server; see request.h.
class HealthService final : public grpc::CallbackGenericService {
 public:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;
};

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_HEALTH_H_
