#include "launcher/remote/output_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/job/timing.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/os/net.h"
#include "lib/os/shortage.h"

namespace ptlaunch::remote {
namespace {

// The launcher sends two pulses a second.
constexpr absl::Duration kSilence = absl::Seconds(3);
constexpr absl::Duration kTouchInterval = absl::Seconds(2);
constexpr size_t kLongestPiece = 64 << 10;
constexpr size_t kMostRemembered = 4 << 20;

class Relay {
 public:
  Relay(std::string path, std::string marker, NodeLife& life, Fd input, Fd out, Fd err)
      : path_(std::move(path)),
        marker_(std::move(marker)),
        life_(life),
        input_(std::move(input)),
        streams_{{{std::move(out), STDOUT_FILENO}, {std::move(err), STDERR_FILENO}}} {
    for (const int fd : {input_.get(), STDOUT_FILENO, STDERR_FILENO})
      fcntl(fd, F_SETFL, O_NONBLOCK);
  }

  // Returns once the child has exited, and its output is safe with the launcher or in the file.
  int Run(pid_t child) {
    std::optional<int> status;
    std::optional<int64_t> pulses_at_end;
    while (!pulses_at_end || (input_ && !is_diverted_ && life_.pulses == pulses_at_end)) {
      if (int reaped = 0; !status && waitpid(child, &reaped, WNOHANG) == child) status = reaped;
      if (Step() || !status || pulses_at_end) continue;
      if (std::ranges::all_of(streams_, &std::string::empty, &Stream::unsent))
        pulses_at_end = life_.pulses;
    }
    for (const Stream& stream : streams_) {
      if (is_diverted_ && !stream.line.empty()) Append(stream.line + "\n");
    }
    return WIFEXITED(*status) ? WEXITSTATUS(*status) : kExitSignalBase + WTERMSIG(*status);
  }

 private:
  struct Stream {
    Fd source;
    int sink = 0;
    std::string unsent;
    // What was sent since the last pulse, and in the interval before. It may never have arrived.
    std::string recent;
    std::string older;
    // For the file, which several nodes share: a line whose end has not come yet.
    std::string line;
  };

  // Returns whether any output has moved.
  bool Step() {
    std::array<pollfd, 3> fds = {{{input_ ? STDIN_FILENO : -1, POLLIN}}};
    for (size_t i = 0; i < streams_.size(); ++i) {
      const Stream& stream = streams_[i];
      fds[i + 1] = stream.unsent.empty() ? pollfd{stream.source.get(), POLLIN}
                                         : pollfd{stream.sink, POLLOUT};
    }
    poll(fds.data(), fds.size(), /*timeout=*/100);
    clock_.Advance(MonotonicNow());
    if (fds[0].revents != 0) TakePulse();
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (fds[i + 1].revents != 0) Move(streams_[i]);
    }
    if (input_ && !is_diverted_ && clock_.now() - last_pulse_ >= kSilence) Divert();
    if (is_diverted_ && life_.is_herald && clock_.now() - last_touch_ >= kTouchInterval) {
      last_touch_ = clock_.now();
      futimens(file_.get(), nullptr);
    }
    return fds[1].revents != 0 || fds[2].revents != 0;
  }

  // The end of the input is the launcher's order to stop, and shows its life too.
  void TakePulse() {
    std::array<char, 256> bytes{};
    const ssize_t size = read(STDIN_FILENO, bytes.data(), bytes.size());
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) input_.Reset();
    if (size > 0) std::ignore = write(input_.get(), bytes.data(), size);
    ++life_.pulses;
    last_pulse_ = clock_.now();
    for (Stream& stream : streams_) {
      stream.older = std::exchange(stream.recent, {});
      if (is_diverted_) stream.unsent = std::exchange(stream.line, {});
    }
    is_diverted_ = false;
  }

  void Move(Stream& stream) {
    if (stream.unsent.empty()) {
      std::array<char, kLongestPiece> piece;
      const ssize_t size = read(stream.source.get(), piece.data(), piece.size());
      if (size == 0) stream.source.Reset();
      if (size <= 0) return;
      if (is_diverted_) return ToFile(stream, std::string_view(piece.data(), size));
      stream.unsent.assign(piece.data(), size);
    }
    ssize_t size = write(stream.sink, stream.unsent.data(), stream.unsent.size());
    if (size < 0) size = errno == EAGAIN ? 0 : std::ssize(stream.unsent);
    if (stream.recent.size() > kMostRemembered) stream.older = std::exchange(stream.recent, {});
    stream.recent.append(stream.unsent, 0, size);
    stream.unsent.erase(0, size);
  }

  void Divert() {
    is_diverted_ = true;
    if (!file_) file_.Reset(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
    Append(absl::StrCat("ptlaunch: the batch host is silent, so the output of ", Hostname(),
                        " goes on here, and may repeat its last second\n"));
    for (Stream& stream : streams_) {
      for (std::string* text : {&stream.older, &stream.recent, &stream.unsent})
        ToFile(stream, std::exchange(*text, {}));
    }
  }

  void ToFile(Stream& stream, std::string_view text) {
    stream.line += text;
    const size_t end = stream.line.size() > kLongestPiece && !stream.line.contains('\n')
                           ? stream.line.size()
                           : stream.line.rfind('\n') + 1;
    std::string lines = stream.line.substr(0, end);
    stream.line.erase(0, end);
    for (size_t at = 0; (at = lines.find(marker_, at)) != std::string::npos;)
      lines.erase(at, lines.find('\n', at) + 1 - at);
    Append(lines);
  }

  // A full disk must not stop the job.
  void Append(std::string_view text) const { WriteAll(file_.get(), text).IgnoreError(); }

  std::string path_;
  std::string marker_;
  NodeLife& life_;
  Fd input_;
  std::array<Stream, 2> streams_;
  Fd file_;
  bool is_diverted_ = false;
  AwakeClock clock_;
  absl::Duration last_pulse_;
  absl::Duration last_touch_;
};

}  // namespace

absl::Status InterposeRelay(const std::string& path, const std::string& marker, NodeLife& life) {
  std::array<absl::StatusOr<Pipe>, 3> pipes = {MakePipe(), MakePipe(), MakePipe()};
  for (const auto& pipe : pipes) {
    if (!pipe.ok()) return pipe.status();
  }
  auto& [in, out, err] = pipes;
  signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) return SystemError(errno, "cannot start the relay for this node's output");
  if (child == 0) {
    dup2(in->read.get(), STDIN_FILENO);
    dup2(out->write.get(), STDOUT_FILENO);
    dup2(err->write.get(), STDERR_FILENO);
    return absl::OkStatus();
  }
  // SLURM signals every process of a step, so the child gets each signal by itself.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  in->read.Reset();
  out->write.Reset();
  err->write.Reset();
  _exit(Relay(path, marker, life, std::move(in->write), std::move(out->read), std::move(err->read))
            .Run(child));
}

}  // namespace ptlaunch::remote
