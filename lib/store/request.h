// Requests of PyTorch's TCPStore protocol, as spoken from torch 2.2 on.
//
// A request is an opcode byte and its arguments, with no length, id or error reply. Integers are
// little-endian. A blob is a 64-bit length and that many bytes.
#ifndef PTLAUNCH_LIB_STORE_REQUEST_H_
#define PTLAUNCH_LIB_STORE_REQUEST_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ptlaunch::store {

// The first three are the limits of PyTorch's own server.
inline constexpr size_t kMaxKeySize = 8 << 10;
inline constexpr size_t kMaxValueSize = 8 << 20;
inline constexpr size_t kMaxKeysPerRequest = 128 << 10;
inline constexpr size_t kMaxMessageSize = 1 << 30;

enum class Opcode : uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kGetNumKeys,
  kDeleteKey,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLen,
  kListKeys,
  kBarrier,
};

struct Request {
  Opcode opcode = Opcode::kValidate;
  // Keys and values in their order on the wire. They point into the parsed input.
  std::vector<std::string_view> blobs;
  int64_t number = 0;
};

// Returns the size of the request that `input` starts with, or 0 if it is incomplete. Fails with
// Unimplemented for an unknown opcode, and with OutOfRange past a limit.
absl::StatusOr<size_t> ParseRequest(std::string_view input, Request& request);

enum class Dialect : uint8_t { kUndecided, kModern, kOld, kJunk };

// A modern client opens with this VALIDATE request.
inline constexpr std::string_view kGreeting("\x00\xce\xf7\x85\x3c", 5);

// Tells from a connection's first bytes who is calling. kOld is torch 2.1 or older.
Dialect DetectDialect(std::string_view input);

}  // namespace ptlaunch::store

#endif  // PTLAUNCH_LIB_STORE_REQUEST_H_
