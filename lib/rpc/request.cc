#include "lib/rpc/request.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "google/protobuf/io/gzip_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl.h"

namespace ptlaunch::rpc {
namespace {

namespace io = google::protobuf::io;

// Only gRPC's C struct tells this. ByteBuffer's header asserts that a pointer to that struct is the
// class's only member.
bool IsCompressed(const grpc::ByteBuffer& bytes) {
  const auto* buffer = *reinterpret_cast<const grpc_byte_buffer* const*>(&bytes);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

}  // namespace

bool ParseRequest(const grpc::ByteBuffer& bytes, int most_unpacked,
                  google::protobuf::MessageLite& request) {
  if (!bytes.Valid()) return false;
  grpc::ProtoBufferReader reader(const_cast<grpc::ByteBuffer*>(&bytes));  // It only reads.
  if (!IsCompressed(bytes)) return request.ParseFromZeroCopyStream(&reader);
  io::GzipInputStream unpacked(&reader);  // It reads both of gRPC's formats, gzip and deflate.
  io::LimitingInputStream limited(&unpacked, most_unpacked + 1);
  return request.ParseFromZeroCopyStream(&limited) && limited.ByteCount() <= most_unpacked &&
         unpacked.ZlibErrorCode() >= 0;
}

}  // namespace ptlaunch::rpc
