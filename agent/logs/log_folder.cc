#include "agent/logs/log_folder.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace ptlaunch::agent {
namespace {

namespace fs = std::filesystem;

absl::Status CannotCreate(const std::string& path, std::error_code error) {
  const bool is_disks_fault =
      std::ranges::contains(std::array{ENOSPC, EDQUOT, EROFS, EIO}, error.value());
  return {is_disks_fault ? absl::StatusCode::kUnavailable : absl::StatusCode::kInvalidArgument,
          absl::StrCat("cannot create a log folder in ", path, ": ", error.message())};
}

// Makes a folder in `parent` whose name begins with `stem`.
absl::StatusOr<std::string> MakeUniqueFolder(const std::string& parent, const std::string& stem) {
  std::error_code error;
  const fs::path absolute = fs::absolute(parent, error);  // Workers may change directory.
  if (!error) fs::create_directories(absolute, error);
  std::string path = absolute / (stem + "_XXXXXX");
  if (!error && mkdtemp(path.data()) == nullptr) error.assign(errno, std::generic_category());
  if (error) return CannotCreate(parent, error);
  return path;
}

}  // namespace

absl::StatusOr<LogFolder> LogFolder::Create(const Logging& logging, const std::string& job_id) {
  LogFolder folder;
  if (!logging.folder) return folder;
  folder.kept_ = !logging.temporary || logging.redirects.any() || logging.tee.any();

  // A job id is free text, and must not lead out of the folder or past the limit on names.
  std::string name = job_id.substr(0, 128);
  std::ranges::replace(name, '/', '_');
  if (logging.temporary) name.insert(0, "ptlaunch_");
  auto path = MakeUniqueFolder(*logging.folder, name);
  // TMPDIR may be unset, or come from another machine. Python's tempfile tries these next.
  for (const char* parent : {"/tmp", "/var/tmp", "."}) {
    const bool is_allowed = logging.temporary && (folder.kept_ || parent[0] == '/');
    if (!path.ok() && is_allowed) path = MakeUniqueFolder(parent, name);
  }
  // A read-only file system is no reason to refuse a job that asked for no files.
  if (!path.ok() && folder.kept_) {
    if (absl::IsInvalidArgument(path.status())) return path.status();
    folder.warning_ = absl::StrCat(path.status().message(), "; the job runs without log files");
    folder.kept_ = false;
  }
  folder.path_ = path.value_or("");
  return folder;
}

std::expected<std::string, int> LogFolder::MakeAttempt(int restarts_used, int64_t generation,
                                                       int nproc) const {
  std::string attempt = absl::StrCat(path_, "/attempt_", restarts_used);
  std::error_code error;
  if (fs::exists(attempt, error)) absl::StrAppend(&attempt, "_generation_", generation);
  for (int local_rank = 0; local_rank < nproc && !error; ++local_rank) {
    fs::create_directories(absl::StrCat(attempt, "/", local_rank), error);
  }
  if (error) return std::unexpected(error.value());
  return attempt;
}

void LogFolder::CleanUp() const {
  if (path_.empty()) return;
  std::error_code ignored;
  if (kept_) {
    fs::remove(path_, ignored);  // Fails unless it is empty.
  } else {
    fs::remove_all(path_, ignored);
  }
}

// The link does not end in .log, so a search for torchrun's files still finds each file once.
void LinkByRank(const std::string& file, int rank, std::string hostname, Stream stream) {
  std::ranges::replace(hostname, '/', '_');
  const std::string name = absl::StrCat("rank", rank, ".", Printable(hostname),
                                        stream == Stream::kStdout ? ".out" : ".err");
  std::error_code ignored;
  fs::create_symlink(fs::path(file).filename(), fs::path(file).replace_filename(name), ignored);
}

}  // namespace ptlaunch::agent
