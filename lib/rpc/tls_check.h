#ifndef PTLAUNCH_LIB_RPC_TLS_CHECK_H_
#define PTLAUNCH_LIB_RPC_TLS_CHECK_H_

#include "absl/status/status.h"
#include "lib/job/credentials.h"

namespace ptlaunch::rpc {

// gRPC would only fail each handshake, with no word of which file is wrong.
absl::Status CheckTlsFiles(const TlsFiles& files);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_TLS_CHECK_H_
