#include "launcher/job/config/load.h"

#include "absl/strings/match.h"
#include "launcher/job/config/colossalai.h"
#include "launcher/job/config/deepspeed.h"
#include "launcher/job/config/native.h"
#include "lib/os/fd.h"

namespace ptlaunch::config {

absl::StatusOr<Config> Load(const std::string& path, const std::string& python) {
  const auto content = ReadFile(path, kMaxFileSize);
  if (!content.ok()) return content.status();
  return absl::EndsWithIgnoreCase(path, ".py") ? LoadColossalAi(path, python)
                                               : Parse(path, *content);
}

absl::StatusOr<Config> Parse(std::string_view path, std::string_view content) {
  const auto root = ParseDocument(path, content);
  if (!root.ok()) return root.status();
  if (root->kind == Value::Kind::kNull) return ErrorAt(path, 1, "the file has no settings");
  if (root->kind != Value::Kind::kMap) {
    return ErrorAt(path, root->line,
                   "expected KEY: VALUE lines, with a space after each colon, or a JSON object");
  }
  return IsDeepSpeed(*root) ? ReadDeepSpeed(path, *root) : ReadNative(path, *root);
}

}  // namespace ptlaunch::config
