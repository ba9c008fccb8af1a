#include "lib/rpc/zip.h"

#include <string>
#include <utility>

#include "google/protobuf/io/gzip_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace ptlaunch::rpc {

namespace io = google::protobuf::io;

v1::AgentState Zip(const v1::AgentState& state) {
  v1::AgentState wrapper;
  io::StringOutputStream bytes(wrapper.mutable_zipped());
  io::GzipOutputStream zipper(&bytes);
  const bool is_whole = state.SerializeToZeroCopyStream(&zipper);
  return zipper.Close() && is_whole ? wrapper : state;
}

bool Unzip(v1::AgentState& state) {
  if (state.zipped().empty()) return true;
  const std::string zipped = std::move(*state.mutable_zipped());
  io::ArrayInputStream bytes(zipped.data(), static_cast<int>(zipped.size()));
  io::GzipInputStream unzipper(&bytes);
  io::LimitingInputStream limited(&unzipper, kMaxStateSize + 1);
  return state.ParseFromZeroCopyStream(&limited) && limited.ByteCount() <= kMaxStateSize &&
         unzipper.ZlibErrorCode() >= 0;
}

}  // namespace ptlaunch::rpc
