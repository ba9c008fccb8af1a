#include "agent/logs/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "agent/logs/error_file.h"
#include "agent/logs/final_files.h"
#include "agent/logs/log_file.h"

namespace ptlaunch::agent {
namespace {

constexpr size_t kMaxErrorFileSize = 4 << 20;

int OwnFd(Stream stream) { return stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO; }
std::string_view FileName(Stream stream) {
  return stream == Stream::kStdout ? "stdout.log" : "stderr.log";
}

bool SameFile(int a, int b) {
  struct stat first{};
  struct stat second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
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

std::string Prefix(const Job& job, const v1::Ticket& ticket, int local_rank) {
  return Substitute(job.logging.prefix_template,
                    {{"role_name", job.role},
                     {"local_rank", absl::StrCat(local_rank)},
                     {"rank", absl::StrCat(ticket.base_rank() + local_rank)},
                     {"node_rank", absl::StrCat(ticket.node_rank())},
                     {"hostname", Printable(job.hostname)}});
}

}  // namespace

Output::Output(EventLoop& control, const Job& job, const LogFolder& folder)
    : control_(control), job_(job), folder_(folder) {
  for (const Stream stream : {Stream::kStderr, Stream::kStdout}) {
    if (stream == Stream::kStdout && SameFile(STDOUT_FILENO, STDERR_FILENO)) {
      consoles_[stream] = consoles_[Stream::kStderr];
      continue;
    }
    ConsoleWriter& writer = writers_.try_emplace(stream, OwnFd(stream)).first->second;
    consoles_[stream] =
        std::make_shared<Console>(Console::Options{.terminal = isatty(OwnFd(stream)) == 1},
                                  [&writer](std::string_view data) { writer.Write(data); });
  }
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
  consoles_[Stream::kStderr]->WriteMessage(absl::StrCat("ptlaunch: ", text, "\n"));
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

void Output::SetStopping(bool stopping) {
  for (auto& [stream, writer] : writers_) writer.SetStopping(stopping);
}

void Output::Resize() {
  loop_.Post([this] {
    for (const auto& [key, capture] : captures_) capture.CopyWindowSize(OwnFd(key.second));
  });
}

void Output::Finish(Ending ending, Task done) {
  loop_.Post([this, ending = std::move(ending), done = std::move(done)]() mutable {
    if (const absl::Status status = WriteFinalFiles(job_, ending); !status.ok())
      Print(Printable(status.message()));
    folder_.CleanUp();
    for (auto& [stream, writer] : writers_) writer.Drain();
    control_.Post(std::move(done));
  });
}

absl::StatusOr<std::vector<WorkerFiles>> Output::Begin(const v1::Ticket& ticket) {
  attempt_.clear();
  seen_.nccl_timeout = false;
  if (!folder_.path().empty()) {
    auto attempt = folder_.MakeAttempt(ticket.restarts_used(), ticket.generation(), job_.nproc);
    if (!attempt.ok() && folder_.kept()) return attempt.status();
    attempt_ = attempt.value_or("");
  }
  absl::Status status = OpenFiltered(Stream::kStdout, job_.logging.stdout_filters);
  status.Update(OpenFiltered(Stream::kStderr, job_.logging.stderr_filters));
  if (!status.ok()) return status;

  std::vector<WorkerFiles> files;
  for (int local_rank = 0; local_rank < job_.nproc; ++local_rank) {
    auto err = Connect(ticket, local_rank, Stream::kStderr);
    if (!err.ok()) return err.status();
    // stderr always comes through here, so that a failure can be reported with its last lines. A
    // stdout that leads to the same place must come the same way, or it would overtake stderr.
    absl::StatusOr<Fd> out = Fd();
    // It also comes through here to show progress, or to spare a new generation the last one's
    // SIGPIPE.
    const bool untouched = PassesThrough(local_rank, Stream::kStdout);
    if (untouched && PassesThrough(local_rank, Stream::kStderr) && writers_.size() == 1) {
      out = Fd(fcntl(err->get(), F_DUPFD_CLOEXEC, 0));
    } else if (!untouched || job_.timeouts.hang != absl::ZeroDuration() ||
               HasNoReader(STDOUT_FILENO)) {
      out = Connect(ticket, local_rank, Stream::kStdout);
    }
    if (!out.ok()) return out.status();
    files.push_back({*std::move(out), *std::move(err), WorkerPath(local_rank, "error.json")});
  }
  return files;
}

absl::Status Output::OpenFiltered(Stream stream, const std::vector<std::string>& filters) {
  if (filters.empty() || attempt_.empty()) return absl::OkStatus();
  auto file = OpenLogFile(absl::StrCat(attempt_, "/filtered_", FileName(stream)),
                          [this](std::string text) { Say(std::move(text)); });
  if (!file.ok()) return file.status();
  filtered_files_.try_emplace(stream, Console::Options{.filters = filters}, *std::move(file));
  return absl::OkStatus();
}

bool Output::PassesThrough(int local_rank, Stream stream) const {
  const Choice choice = Choose(job_.logging, !attempt_.empty(), local_rank, stream);
  return choice.shown && !choice.prefixed;
}

// Returns the descriptor that the worker writes `stream` to.
absl::StatusOr<Fd> Output::Connect(const v1::Ticket& ticket, int local_rank, Stream stream) {
  const auto [teed, to_file, shown, prefixed] =
      Choose(job_.logging, !attempt_.empty(), local_rank, stream);
  Capture::Route route{.seen = &seen_, .has_errors = stream == Stream::kStderr};
  if (to_file) {
    auto file = OpenLogFile(WorkerPath(local_rank, FileName(stream)),
                            [this](std::string text) { Say(std::move(text)); });
    if (!file.ok()) return file.status();
    route.file = *std::move(file);
  }
  if (shown) route.console = consoles_[stream].get();
  if (shown && teed && filtered_files_.contains(stream))
    route.filtered_file = &filtered_files_.at(stream);
  if (prefixed) route.prefix = Prefix(job_, ticket, local_rank);

  const bool to_terminal = shown && route.console->terminal();
  auto pipe = to_terminal ? MakeTerminalPipe() : MakePipe();
  if (!pipe.ok() && to_terminal) pipe = MakePipe();
  if (!pipe.ok()) return pipe.status();
  captures_.try_emplace({local_rank, stream}, loop_, std::move(pipe->read), std::move(route))
      .first->second.CopyWindowSize(OwnFd(stream));
  return std::move(pipe->write);
}

std::map<int, v1::Evidence> Output::End(const std::set<int>& failed_ranks) {
  std::map<int, v1::Evidence> evidence;
  for (auto& [key, capture] : captures_) {
    const auto [local_rank, stream] = key;
    capture.Finish();
    if (stream != Stream::kStderr || !failed_ranks.contains(local_rank)) continue;
    v1::Evidence& found = evidence[local_rank] = ParseErrorFile(
        ReadFile(WorkerPath(local_rank, "error.json"), kMaxErrorFileSize).value_or(""));
    found.set_stderr_tail(capture.Tail());
    if (folder_.kept()) found.set_log_folder(WorkerPath(local_rank, ""));
  }
  captures_.clear();
  filtered_files_.clear();
  return evidence;
}

std::string Output::WorkerPath(int local_rank, std::string_view name) const {
  return attempt_.empty() ? "" : absl::StrCat(attempt_, "/", local_rank, "/", name);
}

}  // namespace ptlaunch::agent
