#include "launcher/job/describe_checkpointing.h"

#include <unistd.h>

#include <climits>
#include <filesystem>
#include <string>

namespace ptlaunch {
namespace {

namespace fs = std::filesystem;

// The first write may be ten minutes away, so what is sure to go wrong is said now.
std::string ReadFolder(FlagReader& flags) {
  constexpr std::string_view kFlag = "checkpoint-dir";
  const std::string text = flags.Text(kFlag);
  if (text.empty()) {
    if (flags.Has(kFlag)) flags.WarnAbout(kFlag, "the name is empty, so nothing goes to disk");
    return "";
  }
  if (text.contains("://")) flags.Refuse(kFlag, "expected a folder, and not a URL");
  if (text.starts_with('~'))
    flags.Refuse(kFlag, "no shell has replaced the ~; give the whole path");
  std::error_code ignored;
  const fs::path folder = fs::absolute(text, ignored);
  fs::path existing = folder;
  while (existing.has_relative_path() && !fs::exists(fs::symlink_status(existing, ignored)))
    existing = existing.parent_path();
  if (!fs::is_directory(existing, ignored)) {
    flags.Refuse(kFlag, existing.string() + " is not a folder");
  } else if (access(existing.c_str(), W_OK) != 0) {
    // Only a warning, since a job may merely restore, and its nodes may see other files.
    flags.WarnAbout(kFlag, "cannot write to " + existing.string());
  }
  return folder;
}

}  // namespace

Checkpointing DescribeCheckpointing(FlagReader& flags) {
  constexpr int kMostReplicas = 8;
  const Checkpointing usual;
  Checkpointing read{
      .folder = ReadFolder(flags),
      .interval = flags.Seconds("checkpoint-interval", usual.interval),
      .replicas = flags.Integer("checkpoint-replicas", usual.replicas, 0, kMostReplicas),
      .keep = flags.Integer("checkpoint-keep", usual.keep, 0, INT_MAX)};
  if (read.folder.empty() && flags.Has("checkpoint-interval"))
    flags.WarnAbout("checkpoint-interval", "nothing goes to disk without --checkpoint-dir");
  return read;
}

}  // namespace ptlaunch
