#include "agent/logs/history_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <future>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/logs/settings_json.h"
#include "lib/failure/json.h"
#include "lib/os/fd.h"

namespace ptlaunch::agent {
namespace {

using enum HistoryEntry::Kind;

constexpr int kHistoryVersion = 1;
constexpr std::chrono::seconds kLongestFlush{3};

std::string_view NameOf(HistoryEntry::Kind kind) {
  switch (kind) {
    case kLaunch:
      return "launch";
    case kStart:
      return "generation_start";
    case kProgress:
      return "progress";
    case kGenerationEnd:
      return "generation_end";
    case kEviction:
      return "eviction";
    case kEnd:
      return "end";
  }
  std::unreachable();
}

std::string FormatLine(const Job& job, const HistoryEntry& entry, absl::Time now) {
  Json line = {
      {"version", kHistoryVersion},
      {"event", NameOf(entry.kind)},
      {"at", TimeAsJson(absl::ToUnixMillis(now))},
      {"job_id", job.rendezvous.job_id},
      {"run", entry.run_id == 0 ? Json() : Json(absl::StrCat(absl::Hex(entry.run_id)))},
      {"written_by", job.hostname},
  };
  if (entry.kind == kLaunch || entry.kind == kStart) AddSettings(job, line);
  if (entry.generation) line["generation"] = ToJson(*entry.generation);
  if (entry.timesheet) AddTime(&*entry.timesheet, line);
  if (entry.kind == kEviction) {
    line["host"] = entry.evicted.host();
    line["reason"] = entry.evicted.reason();
  }
  if (entry.kind == kEnd) {
    line["exit_code"] = entry.cause ? entry.cause->exit_code() : 0;
    line["cause"] = entry.cause ? ToJson(*entry.cause) : Json();
  }
  if (entry.kind != kProgress) line["hosts"] = ToJson(entry.ledger.records());
  return DumpLine(line);
}

// The file is opened anew each time, because NFS shows other hosts' lines only to a new descriptor.
absl::Status AppendLine(const std::string& path, std::string line) {
  const Fd file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return absl::ErrnoToStatus(errno, "cannot open");
  // An earlier writer may have died in the middle of a line, which must not swallow this one.
  if (char last = '\n'; pread(file.get(), &last, 1, status.st_size - 1) == 1 && last != '\n')
    line.insert(0, "\n");
  if (!WriteAll(file.get(), line).ok()) return absl::ErrnoToStatus(errno, "cannot write");
  fdatasync(file.get());
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckHistoryFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string head(64, '\0');
  const ssize_t size = file ? pread(file.get(), head.data(), head.size(), 0) : 0;
  head.resize(std::max<ssize_t>(size, 0));
  // The first line may have been cut short, and a crash of the machine can leave zeros.
  constexpr std::string_view kOpening = R"({"version":1,"event":)";
  std::erase_if(head, [](char c) { return c == '\0' || c == ' ' || c == '\r'; });
  if (head.contains(kOpening) || kOpening.starts_with(absl::StripAsciiWhitespace(head)))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "--history ", path, ": the file exists and is not a history; choose another name"));
}

void HistoryFile::Append(HistoryEntry entry) {
  thread_.Post([this, entry = std::move(entry), now = absl::Now()] {
    const std::string& path = job_.logging.history_file;
    const absl::Status status = AppendLine(path, FormatLine(job_, entry, now));
    if (status.ok() || std::exchange(has_warned_, true)) return;
    say_(Printable(absl::StrCat("warning: --history ", path, ": ", status.message(),
                                "; the job goes on, and its history may be incomplete")));
  });
}

void HistoryFile::Flush() {
  std::promise<void> written;
  const std::future<void> wait = written.get_future();
  thread_.Post([written = std::move(written)]() mutable { written.set_value(); });
  wait.wait_for(kLongestFlush);
}

}  // namespace ptlaunch::agent
