// Tokens and mutual TLS on gRPC.
#ifndef PTLAUNCH_LIB_RPC_SECURITY_H_
#define PTLAUNCH_LIB_RPC_SECURITY_H_

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "lib/job/credentials.h"

namespace ptlaunch::rpc {

inline constexpr const char* kJobTokenKey = "ptlaunch-job-token-bin";
inline constexpr const char* kCoordinatorTokenKey = "ptlaunch-coordinator-token-bin";

// Each side trusts any certificate that the authority signed, whatever name it bears: any node may
// host the coordinator. Renewed files are picked up within ten minutes.
std::shared_ptr<grpc::ChannelCredentials> ClientTls(const TlsFiles& files);
std::shared_ptr<grpc::ServerCredentials> ServerTls(const TlsFiles& files);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_SECURITY_H_
