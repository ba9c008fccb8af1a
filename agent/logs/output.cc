#include "agent/logs/output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/logs/error_file.h"
#include "agent/logs/final_files.h"
#include "agent/logs/log_file.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kMaxErrorFileSize = 4 << 20;

int OwnFd(Stream stream) { return stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO; }
std::string_view FileName(Stream stream) {
  return stream == Stream::kStdout ? "stdout.log" : "stderr.log";
}

bool HasNoReader(int fd) {
  pollfd state{.fd = fd};
  return poll(&state, 1, 0) == 1 && (state.revents & POLLERR) != 0;
}

// Where one stream of one worker goes.
struct Choice {
  bool teed = false;
  bool to_file = false;
  bool shown = false;
  bool prefixed = false;
};

Choice Choose(const Logging& logging, bool has_files, int local_rank, Stream stream) {
  const bool teed = logging.tee.Has(local_rank, stream);
  const bool to_file = has_files && (teed || logging.redirects.Has(local_rank, stream));
  const bool wanted = logging.console_ranks.empty() || logging.console_ranks.contains(local_rank);
  return {teed, to_file, wanted && (teed || !to_file), teed || logging.always_prefix};
}

void SetPrefix(const Job& job, const v1::Ticket& ticket, int local_rank, Capture::Route& route) {
  const std::string& text = job.logging.prefix_template;
  StringMap values = {{"role_name", job.role},
                      {"local_rank", absl::StrCat(local_rank)},
                      {"rank", absl::StrCat(ticket.base_rank() + local_rank)},
                      {"node_rank", absl::StrCat(ticket.node_rank())},
                      {"hostname", Printable(job.hostname)}};
  route.prefix = Substitute(text, values);
  if (Substitute(text, {{"time", ""}}) == Substitute(text, {})) return;
  route.fresh_prefix = [&text, values = std::move(values), zone = absl::LocalTimeZone()]() mutable {
    values["time"] = absl::FormatTime("%Y-%m-%d %H:%M:%E3S", absl::Now(), zone);
    return Substitute(text, values);
  };
  route.prefix = route.fresh_prefix();
}

}  // namespace

Output::Output(EventLoop& control, const Job& job, const LogFolder& folder)
    : control_(control), job_(job), folder_(folder), writers_([this](int error) {
        if (error != EPIPE)
          Say(absl::StrCat("warning: output to stdout is being lost: ", std::strerror(error)));
      }) {
  for (const Stream stream : {Stream::kStderr, Stream::kStdout}) {
    if (stream == Stream::kStdout && writers_.are_shared()) {
      consoles_[stream] = consoles_[Stream::kStderr];
      continue;
    }
    ConsoleWriter& writer = writers_.For(OwnFd(stream));
    consoles_[stream] =
        std::make_shared<Console>(Console::Options{.terminal = isatty(OwnFd(stream)) == 1},
                                  [this, &writer](std::string_view data) {
                                    is_printing_ ? writer.WriteNow(data) : writer.Write(data);
                                  });
  }
  if (!job.logging.history_file.empty())
    history_.emplace(job, [this](std::string text) { Say(std::move(text)); });
  thread_ = std::thread([this] { loop_.Run(); });
}

Output::~Output() {
  loop_.Stop();
  thread_.join();
}

void Output::Say(std::string text) {
  loop_.Post([this, text = std::move(text)] { Print(text); });
}

void Output::Print(const std::string& text) {
  is_printing_ = true;
  consoles_[Stream::kStderr]->WriteMessage(absl::StrCat("ptlaunch: ", text, "\n"));
  is_printing_ = false;
}

void Output::BeginGeneration(const v1::Ticket& ticket,
                             std::function<void(absl::StatusOr<std::vector<WorkerFiles>>)> done) {
  loop_.Post([this, ticket, done = std::move(done)] {
    control_.Post([done, files = Begin(ticket)]() mutable { done(std::move(files)); });
  });
}

void Output::EndGeneration(std::set<int> failed_ranks,
                           std::function<void(std::map<int, v1::Evidence>)> done) {
  loop_.Post([this, failed_ranks = std::move(failed_ranks), done = std::move(done)] {
    control_.Post([done, evidence = End(failed_ranks)]() mutable { done(std::move(evidence)); });
  });
}

void Output::ReadTail(int local_rank, std::function<void(std::string)> done) {
  loop_.Post([this, local_rank, done = std::move(done)] {
    const auto found = captures_.find({local_rank, Stream::kStderr});
    control_.Post([done, tail = found == captures_.end() ? "" : found->second.Tail()]() mutable {
      done(std::move(tail));
    });
  });
}

void Output::Resize() {
  loop_.Post([this] {
    for (const auto& [key, capture] : captures_) capture.CopyWindowSize(OwnFd(key.second));
  });
}

void Output::Finish(Ending ending, Task done) {
  SetStopping(true);
  loop_.Post([this, ending = std::move(ending), done = std::move(done)]() mutable {
    if (const absl::Status status = WriteFinalFiles(job_, ending); !status.ok())
      Print(Printable(status.message()));
    if (history_) history_->Flush();
    folder_.CleanUp();
    has_written_files_ = true;
    writers_.Drain();
    control_.Post(std::move(done));
  });
}

absl::StatusOr<std::vector<WorkerFiles>> Output::Begin(const v1::Ticket& ticket) {
  attempt_.clear();
  seen_.nccl_timeout = false;
  if (!folder_.path().empty()) {
    auto attempt = folder_.MakeAttempt(ticket.restarts_used(), ticket.generation(), job_.nproc);
    if (!attempt && folder_.kept()) WarnOfLostLogs(folder_.path(), attempt.error());
    attempt_ = attempt.value_or("");
  }

  // The pipes come first, so that the log files cannot take the descriptors that the pipes need.
  std::vector<WorkerFiles> files;
  std::map<std::pair<int, Stream>, Fd> sources;
  for (int local_rank = 0; local_rank < job_.nproc; ++local_rank) {
    auto err = MakePipeFor(local_rank, Stream::kStderr);
    if (!err.ok()) return err.status();
    sources[{local_rank, Stream::kStderr}] = std::move(err->read);
    WorkerFiles& own =
        files.emplace_back(Fd(), std::move(err->write), WorkerPath(local_rank, "error.json"));
    // stderr always comes through here, so that a failure can be reported with its last lines. A
    // stdout that leads to the same place must come the same way, or it would overtake stderr. It
    // also comes through here to show progress, or to spare a new generation the last one's
    // SIGPIPE.
    const bool untouched = PassesThrough(local_rank, Stream::kStdout);
    if (untouched && PassesThrough(local_rank, Stream::kStderr) && writers_.are_shared()) {
      own.out = Fd(fcntl(own.err.get(), F_DUPFD_CLOEXEC, 0));
      if (!own.out) return SystemError(errno, "cannot make a pipe");
    } else if (!untouched || job_.timeouts.hang != absl::ZeroDuration() ||
               HasNoReader(STDOUT_FILENO)) {
      auto out = MakePipeFor(local_rank, Stream::kStdout);
      if (!out.ok()) return out.status();
      sources[{local_rank, Stream::kStdout}] = std::move(out->read);
      own.out = std::move(out->write);
    }
  }
  OpenFiltered(Stream::kStdout, job_.logging.stdout_filters);
  OpenFiltered(Stream::kStderr, job_.logging.stderr_filters);
  for (auto& [key, source] : sources) Connect(ticket, key.first, key.second, std::move(source));
  return files;
}

void Output::OpenFiltered(Stream stream, const std::vector<std::string>& filters) {
  if (filters.empty() || attempt_.empty()) return;
  if (LogFile file = OpenLog(absl::StrCat(attempt_, "/filtered_", FileName(stream))))
    filtered_files_.try_emplace(stream, Console::Options{.filters = filters}, std::move(file));
}

LogFile Output::OpenLog(const std::string& path) {
  // Starting a worker takes one more descriptor, and the store and the workers' calls take a few.
  const int keep_free = job_.nproc + 16;
  return OpenLogFile(path, keep_free, [this, path](int error) { WarnOfLostLogs(path, error); });
}

void Output::WarnOfLostLogs(const std::string& path, int error) {
  if (!log_errors_.insert(error).second) return;
  Say(Printable(absl::StrCat("warning: ", SystemError(error, "cannot write " + path).message(),
                             "; the job goes on, and its log files may be incomplete")));
}

bool Output::PassesThrough(int local_rank, Stream stream) const {
  const Choice choice = Choose(job_.logging, !attempt_.empty(), local_rank, stream);
  return choice.shown && !choice.prefixed;
}

absl::StatusOr<Pipe> Output::MakePipeFor(int local_rank, Stream stream) {
  if (Choose(job_.logging, !attempt_.empty(), local_rank, stream).shown &&
      consoles_[stream]->terminal()) {
    if (auto pipe = MakeTerminalPipe(); pipe.ok()) return pipe;
  }
  return MakePipe();
}

void Output::Connect(const v1::Ticket& ticket, int local_rank, Stream stream, Fd source) {
  Capture::Route route{.seen = &seen_, .has_errors = stream == Stream::kStderr};
  if (Choose(job_.logging, !attempt_.empty(), local_rank, stream).to_file)
    route.file = OpenLog(WorkerPath(local_rank, FileName(stream)));
  if (route.file) {
    LinkByRank(WorkerPath(local_rank, FileName(stream)), ticket.base_rank() + local_rank,
               job_.hostname, stream);
  }
  // A redirected stream whose file could not be made goes to the console, so that it is not lost.
  const auto [teed, to_file, shown, prefixed] =
      Choose(job_.logging, route.file != nullptr, local_rank, stream);
  if (shown) route.console = consoles_[stream].get();
  if (shown && teed && filtered_files_.contains(stream))
    route.filtered_file = &filtered_files_.at(stream);
  if (prefixed) SetPrefix(job_, ticket, local_rank, route);
  captures_.try_emplace({local_rank, stream}, loop_, std::move(source), std::move(route))
      .first->second.CopyWindowSize(OwnFd(stream));
}

std::map<int, v1::Evidence> Output::End(const std::set<int>& failed_ranks) {
  std::map<int, v1::Evidence> evidence;
  for (auto& [key, capture] : captures_) {
    const auto [local_rank, stream] = key;
    capture.Finish();
    if (stream != Stream::kStderr || !failed_ranks.contains(local_rank)) continue;
    v1::Evidence& found = evidence[local_rank] = ParseErrorFile(
        ReadPlainFile(WorkerPath(local_rank, "error.json"), kMaxErrorFileSize).value_or(""));
    found.set_stderr_tail(capture.Tail());
    if (folder_.kept() && !attempt_.empty()) found.set_log_folder(WorkerPath(local_rank, ""));
  }
  captures_.clear();
  filtered_files_.clear();
  for (const std::string& warning : writers_.TakeWarnings()) Print(warning);
  return evidence;
}

std::string Output::WorkerPath(int local_rank, std::string_view name) const {
  return attempt_.empty() ? "" : absl::StrCat(attempt_, "/", local_rank, "/", name);
}

}  // namespace ptlaunch::agent
