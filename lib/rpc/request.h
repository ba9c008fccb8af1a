#ifndef PTLAUNCH_LIB_RPC_REQUEST_H_
#define PTLAUNCH_LIB_RPC_REQUEST_H_

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <cstddef>

#include "google/protobuf/message_lite.h"

namespace ptlaunch::rpc {

inline constexpr int kMaxStateSize = 16 << 20;
// For every other request. Those are parsed before any token is checked, so they must stay small.
inline constexpr int kMaxCommandSize = 16 << 10;

// Parses a request that the caller may have compressed. Fails with the codes that gRPC itself uses:
// RESOURCE_EXHAUSTED if the unpacked request has more than `most_bytes`, and otherwise INTERNAL.
//
// gRPC applies its size limit only before it unpacks a request, and 1 MiB can unpack to 1 GiB. So
// the server turns gRPC's unpacking off, and reads requests only through this function.
grpc::Status ParseRequest(const grpc::ByteBuffer& bytes, size_t most_bytes,
                          google::protobuf::MessageLite& request);

grpc::ByteBuffer ToBytes(const google::protobuf::MessageLite& reply);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_REQUEST_H_
