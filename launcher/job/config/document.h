// A YAML or JSON file as a tree that knows its lines.
#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_DOCUMENT_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_DOCUMENT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ptlaunch::config {

inline constexpr size_t kMaxFileSize = 1 << 20;
inline constexpr size_t kMaxDepth = 32;
// Counted with aliases expanded.
inline constexpr size_t kMaxValues = 100'000;

struct Value {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  // Of its key, if it has one.
  int line = 1;
  // In a map: the key, in lower case and with hyphens for underscores.
  std::string key;
  std::string typed_key;
  std::string text;
  std::vector<Value> children;

  const Value* Find(std::string_view child_key) const;
};

// "PATH:LINE: TEXT".
absl::Status ErrorAt(std::string_view path, int line, std::string_view text);

// Takes UTF-8 or UTF-16, any line ends, trailing commas, and #, // and /* */ comments in JSON.
absl::StatusOr<Value> ParseDocument(std::string_view path, std::string_view content);

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_DOCUMENT_H_
