// AgentState.zipped.
#ifndef PTLAUNCH_LIB_RPC_ZIP_H_
#define PTLAUNCH_LIB_RPC_ZIP_H_

#include "proto/messages.pb.h"

namespace ptlaunch::rpc {

inline constexpr int kMaxStateSize = 16 << 20;

v1::AgentState Zip(const v1::AgentState& state);
// Replaces a zipped state with its content, and leaves any other state alone. Returns false if the
// content is malformed, or larger than kMaxStateSize.
bool Unzip(v1::AgentState& state);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_ZIP_H_
