#ifndef PTLAUNCH_LIB_RPC_RUNTIME_H_
#define PTLAUNCH_LIB_RPC_RUNTIME_H_

#include "absl/status/status.h"

namespace ptlaunch::rpc {

// Starts gRPC for the rest of the process's life, unless it has been started. Any thread may call
// it.
//
// gRPC aborts if it cannot get a descriptor, and never answers if it could not get its threads. So
// this first checks that both can be had, and otherwise fails with ResourceExhausted.
absl::Status StartRuntime();

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_RUNTIME_H_
