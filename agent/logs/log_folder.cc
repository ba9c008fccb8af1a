#include "agent/logs/log_folder.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace ptlaunch::agent {
namespace {

namespace fs = std::filesystem;

absl::Status CannotCreate(const std::string& path, std::error_code error) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot create a log folder in ", path, ": ", error.message()));
}

}  // namespace

absl::StatusOr<LogFolder> LogFolder::Create(const Logging& logging, const std::string& job_id) {
  LogFolder folder;
  if (!logging.folder) return folder;
  folder.kept_ = !logging.temporary || logging.redirects.any() || logging.tee.any();

  // A job id is free text, and must not lead out of the folder or past the limit on names.
  std::string name = job_id.substr(0, 128);
  std::ranges::replace(name, '/', '_');
  std::error_code error;
  const fs::path parent = fs::absolute(*logging.folder, error);  // Workers may change directory.
  if (!error) fs::create_directories(parent, error);
  std::string path = parent / absl::StrCat(logging.temporary ? "ptlaunch_" : "", name, "_XXXXXX");
  if (!error && mkdtemp(path.data()) == nullptr) error.assign(errno, std::generic_category());
  if (!error) folder.path_ = path;
  // A read-only /tmp is no reason to refuse a job that asked for no files.
  if (error && folder.kept_) return CannotCreate(*logging.folder, error);
  return folder;
}

absl::StatusOr<std::string> LogFolder::MakeAttempt(int restarts_used, int64_t generation,
                                                   int nproc) const {
  std::string attempt = absl::StrCat(path_, "/attempt_", restarts_used);
  std::error_code error;
  if (fs::exists(attempt, error)) absl::StrAppend(&attempt, "_generation_", generation);
  for (int local_rank = 0; local_rank < nproc && !error; ++local_rank) {
    fs::create_directories(absl::StrCat(attempt, "/", local_rank), error);
  }
  if (error) return CannotCreate(path_, error);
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

}  // namespace ptlaunch::agent
