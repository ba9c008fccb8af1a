#include "lib/os/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "lib/os/event_loop.h"
#include "lib/os/fd.h"
#include "lib/os/shortage.h"
#include "lib/os/signals.h"
#include "lib/os/spawn.h"
#include "lib/text/text.h"

namespace ptlaunch {
namespace {

constexpr size_t kMaxAnswerSize = 1 << 20;
constexpr int kCannotStart = 127;

// Returns whether the pipe is still open.
bool ReadAvailable(const Fd& pipe, std::string& answer) {
  std::array<char, 16384> buffer;
  ssize_t size = 0;
  while (answer.size() <= kMaxAnswerSize &&
         (size = read(pipe.get(), buffer.data(), buffer.size())) > 0) {
    answer.append(buffer.data(), size);
  }
  return size != 0;
}

// `child` writes its answer to the descriptor that it is given, and returns its exit code.
absl::StatusOr<std::string> Ask(const std::function<int(int)>& child, absl::Duration timeout) {
  auto pipe = MakePipe();
  if (!pipe.ok()) return pipe.status();
  signal(SIGCHLD, SIG_DFL);  // If it was ignored, the kernel would discard the exit code.
  const pid_t pid = fork();
  if (pid < 0) return SystemError(errno, "could not be started");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC),
         STDIN_FILENO);  // The job's input is the workers'.
    _exit(child(pipe->write.get()));
  }
  pipe->write.Reset();

  std::string answer;
  int status = 0;
  const absl::Duration deadline = MonotonicNow() + timeout;
  // The pipe's end is no exit, and a grandchild may hold it open after one.
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (MonotonicNow() > deadline || answer.size() > kMaxAnswerSize) {
      kill(pid, SIGKILL);  // Not waited for, since a stuck driver may never let it go.
      return absl::DeadlineExceededError(
          answer.size() > kMaxAnswerSize
              ? "gave too long an answer"
              : absl::StrCat("did not answer within ", InSeconds(timeout)));
    }
    pollfd readable{.fd = pipe->read.get(), .events = POLLIN};
    const timespec pause =
        absl::ToTimespec(pipe->read ? absl::Milliseconds(50) : absl::Microseconds(200));
    if (ppoll(&readable, 1, &pause, nullptr) > 0 && !ReadAvailable(pipe->read, answer))
      pipe->read.Reset();
  }
  if (pipe->read) ReadAvailable(pipe->read, answer);
  if (WIFSIGNALED(status))
    return absl::InternalError(absl::StrCat("was killed by ", SignalName(WTERMSIG(status))));
  if (WEXITSTATUS(status) == kCannotStart)
    return absl::NotFoundError(absl::StrCat("could not be started", answer));
  if (WEXITSTATUS(status) != 0)
    return absl::InternalError(absl::StrCat("exited with code ", WEXITSTATUS(status)));
  return answer;
}

}  // namespace

absl::StatusOr<std::string> CallInChild(const std::function<std::string()>& function,
                                        absl::Duration timeout) {
  return Ask(
      [&](int answer) {
        const int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
        dup2(null, STDOUT_FILENO);
        dup2(null, STDERR_FILENO);
        return WriteAll(answer, function()).ok() ? 0 : 1;
      },
      timeout);
}

absl::StatusOr<std::string> RunForOutput(const std::vector<std::string>& arguments,
                                         absl::Duration timeout) {
  return Ask(
      [&](int answer) {
        dup2(answer, STDOUT_FILENO);
        const std::vector<char*> argv = NullTerminated(arguments);
        execvp(argv[0], argv.data());
        WriteAll(answer, absl::StrCat(": ", std::strerror(errno))).IgnoreError();
        return kCannotStart;
      },
      timeout);
}

}  // namespace ptlaunch
