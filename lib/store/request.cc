#include "lib/store/request.h"

#include <array>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace ptlaunch::store {
namespace {

static_assert(std::endian::native == std::endian::little);

// Each opcode's arguments: k is a key, v a value, 4 and 8 an integer of that many bytes. A leading
// * is a count, and repeats the rest that often.
constexpr auto kArguments = std::to_array<std::string_view>({
    "4",    // kValidate
    "kv",   // kSet
    "kvv",  // kCompareSet
    "k",    // kGet
    "k8",   // kAdd
    "*k",   // kCheck
    "*k",   // kWait
    "",     // kGetNumKeys
    "k",    // kDeleteKey
    "kv",   // kAppend
    "*k",   // kMultiGet
    "*kv",  // kMultiSet
    "",     // kCancelWait
    "4",    // kPing
    "kv",   // kQueuePush
    "k",    // kQueuePop
    "k",    // kQueueLen
    "",     // kListKeys
    "k8",   // kBarrier
});

bool ConsumeInteger(std::string_view& input, size_t size, uint64_t& value) {
  if (input.size() < size) return false;
  value = 0;
  std::memcpy(&value, input.data(), size);
  input.remove_prefix(size);
  return true;
}

absl::Status OverLimit(std::string_view what, uint64_t size, size_t limit) {
  return absl::OutOfRangeError(absl::StrCat(what, " is ", size, ", over the limit of ", limit));
}

}  // namespace

absl::StatusOr<size_t> ParseRequest(std::string_view input, Request& request) {
  std::string_view rest = input;
  uint64_t opcode = 0;
  if (!ConsumeInteger(rest, 1, opcode)) return 0;
  if (opcode >= kArguments.size()) {
    return absl::UnimplementedError(absl::StrCat("opcode ", opcode, " is unknown"));
  }
  request.opcode = static_cast<Opcode>(opcode);
  request.blobs.clear();

  std::string_view arguments = kArguments[opcode];
  uint64_t repeats = 1;
  if (arguments.starts_with('*')) {
    arguments.remove_prefix(1);
    if (!ConsumeInteger(rest, 8, repeats)) return 0;
    if (repeats > kMaxKeysPerRequest) return OverLimit("a key count", repeats, kMaxKeysPerRequest);
  }
  for (; repeats > 0; --repeats) {
    for (const char argument : arguments) {
      uint64_t number = 0;
      if (!ConsumeInteger(rest, argument == '4' ? 4 : 8, number)) return 0;
      if (argument == '4' || argument == '8') {
        request.number = static_cast<int64_t>(number);
        continue;
      }
      const bool key = argument == 'k';
      if (const size_t limit = key ? kMaxKeySize : kMaxValueSize; number > limit) {
        return OverLimit(key ? "a key's size" : "a value's size", number, limit);
      }
      if (const size_t size = input.size() - rest.size() + number; size > kMaxMessageSize) {
        return OverLimit("a request's size", size, kMaxMessageSize);
      }
      if (rest.size() < number) return 0;
      request.blobs.push_back(rest.substr(0, number));
      rest.remove_prefix(number);
    }
  }
  return input.size() - rest.size();
}

Dialect DetectDialect(std::string_view input) {
  if (input.starts_with(kGreeting)) return Dialect::kModern;
  // An old client opens with one of its 12 opcodes, then a key's length or a count of keys.
  uint64_t opcode = 0;
  uint64_t length = 0;
  if (!ConsumeInteger(input, 1, opcode)) return Dialect::kUndecided;
  if (opcode >= 12) return Dialect::kJunk;
  if (!ConsumeInteger(input, 8, length)) return Dialect::kUndecided;
  return length > 0 && length <= kMaxKeySize ? Dialect::kOld : Dialect::kJunk;
}

}  // namespace ptlaunch::store
