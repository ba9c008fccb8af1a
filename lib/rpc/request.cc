#include "lib/rpc/request.h"

#include <zlib.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace ptlaunch::rpc {
namespace {

// Only gRPC's C struct tells this. ByteBuffer's header asserts that a pointer to that struct is the
// class's only member.
bool IsCompressed(const grpc::ByteBuffer& bytes) {
  const auto* buffer = *reinterpret_cast<const grpc_byte_buffer* const*>(&bytes);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Stops after `limit` bytes. Returns nothing if `packed` is damaged, or ends early before that.
std::optional<std::string> Unpack(std::string_view packed, size_t limit) {
  constexpr int kGzipOrDeflate = MAX_WBITS + 32;
  constexpr size_t kHighestRatio = 1032;  // The format allows no more.
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data())),
                  .avail_in = static_cast<uInt>(packed.size())};
  int result = Z_STREAM_ERROR;
  std::string unpacked;
  unpacked.resize_and_overwrite(std::min(limit, kHighestRatio * packed.size()),
                                [&](char* data, size_t size) {
                                  stream.next_out = reinterpret_cast<Bytef*>(data);
                                  stream.avail_out = static_cast<uInt>(size);
                                  if (inflateInit2(&stream, kGzipOrDeflate) == Z_OK)
                                    result = inflate(&stream, Z_FINISH);
                                  inflateEnd(&stream);
                                  return stream.total_out;
                                });
  if (result != Z_STREAM_END && unpacked.size() < limit) return std::nullopt;
  return unpacked;
}

grpc::Status Malformed() { return {grpc::StatusCode::INTERNAL, "the request is malformed"}; }

grpc::Status Parse(std::string_view bytes, size_t most_bytes,
                   google::protobuf::MessageLite& request) {
  if (bytes.size() > most_bytes) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED,
            absl::StrCat("the request is over the limit of ", most_bytes, " bytes")};
  }
  return request.ParseFromString(bytes) ? grpc::Status::OK : Malformed();
}

}  // namespace

grpc::Status ParseRequest(const grpc::ByteBuffer& bytes, size_t most_bytes,
                          google::protobuf::MessageLite& request) {
  grpc::Slice slice;
  if (!bytes.DumpToSingleSlice(&slice).ok()) return Malformed();
  const std::string_view received(reinterpret_cast<const char*>(slice.begin()), slice.size());
  if (!IsCompressed(bytes)) return Parse(received, most_bytes, request);
  const std::optional<std::string> unpacked = Unpack(received, most_bytes + 1);
  return unpacked ? Parse(*unpacked, most_bytes, request) : Malformed();
}

grpc::ByteBuffer ToBytes(const google::protobuf::MessageLite& reply) {
  const grpc::Slice slice(reply.SerializeAsString());
  return {&slice, 1};
}

}  // namespace ptlaunch::rpc
