#ifndef PTLAUNCH_LIB_RPC_REQUEST_H_
#define PTLAUNCH_LIB_RPC_REQUEST_H_

#include <grpcpp/support/byte_buffer.h>

#include "google/protobuf/message_lite.h"

namespace ptlaunch::rpc {

// Parses a request that the caller may have compressed. Returns false if the request is malformed,
// or if it was compressed and unpacks to more than `most_unpacked` bytes.
//
// gRPC applies its size limit only before it unpacks a request, and 1 MiB can unpack to 1 GiB. So
// the server turns gRPC's unpacking off, and gives every request to this function.
bool ParseRequest(const grpc::ByteBuffer& bytes, int most_unpacked,
                  google::protobuf::MessageLite& request);

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_REQUEST_H_
