#include "lib/os/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

absl::StatusOr<std::string> ReadOpened(const Fd& file, const std::string& path, size_t max_size) {
  if (const int error = errno; !file) return SystemError(error, absl::StrCat("cannot open ", path));
  std::string content;
  std::array<char, 16384> buffer;
  while (content.size() <= max_size) {
    const ssize_t size = read(file.get(), buffer.data(), buffer.size());
    if (size == 0) return content;
    if (size > 0) {
      content.append(buffer.data(), size);
    } else if (errno != EINTR) {
      return SystemError(errno, absl::StrCat("cannot read ", path));
    }
  }
  return absl::OutOfRangeError(absl::StrCat(path, " is over the limit of ", max_size, " bytes"));
}

}  // namespace

void Fd::Reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError(errno, "cannot make a pipe");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

absl::StatusOr<Pipe> MakeTerminalPipe() {
  Pipe pipe;
  pipe.read = Fd(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 64> name{};
  if (pipe.read && unlockpt(pipe.read.get()) == 0 &&
      ptsname_r(pipe.read.get(), name.data(), name.size()) == 0) {
    pipe.write = Fd(open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  }
  termios mode{};
  if (!pipe.write || tcgetattr(pipe.write.get(), &mode) != 0) {
    return SystemError(errno, "cannot open a pseudo-terminal");
  }
  cfmakeraw(&mode);
  tcsetattr(pipe.write.get(), TCSANOW, &mode);
  return pipe;
}

bool SameFile(int a, int b) {
  struct stat first{};
  struct stat second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

absl::Status WriteAll(int fd, std::string_view data, absl::Duration patience) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written >= 0) {
      data.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      const timespec limit = absl::ToTimespec(patience);
      if (ppoll(&writable, 1, &limit, nullptr) == 0)
        return absl::DeadlineExceededError("cannot write: nothing reads it");
    } else if (errno != EINTR) {
      const int error = errno;
      absl::Status status = SystemError(error, "cannot write");
      errno = error;
      return status;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_size) {
  return ReadOpened(Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC)), path, max_size);
}

absl::StatusOr<std::string> ReadPlainFile(const std::string& path, size_t max_size) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (struct stat status{}; file && fstat(file.get(), &status) == 0 && !S_ISREG(status.st_mode))
    return absl::InvalidArgumentError(absl::StrCat(path, " is not a plain file"));
  return ReadOpened(file, path, max_size);
}

absl::Status ReplaceFile(const std::string& path, std::string_view data) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode)) {
    const std::string draft =
        absl::StrCat(path, ".", absl::Hex(absl::Uniform<uint64_t>(absl::BitGen())));
    if (WriteFile(draft, data).ok() && rename(draft.c_str(), path.c_str()) == 0)
      return absl::OkStatus();
    unlink(draft.c_str());
  }
  return WriteFile(path, data);
}

absl::Status WriteFile(const std::string& path, std::string_view data) {
  constexpr absl::Duration kPatience = absl::Seconds(5);
  constexpr absl::Duration kPause = absl::Milliseconds(50);
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  Fd file(open(path.c_str(), kFlags, 0666));
  for (absl::Duration waited; !file && errno == ENXIO && waited < kPatience; waited += kPause) {
    absl::SleepFor(kPause);
    file = Fd(open(path.c_str(), kFlags, 0666));
  }
  if (!file) return SystemError(errno, absl::StrCat("cannot create ", path));
  // A descriptor that the user gave us may lead to a pager, and no worker can have replaced it.
  const bool is_inherited = path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
  const absl::Status status =
      WriteAll(file.get(), data, is_inherited ? absl::InfiniteDuration() : kPatience);
  return {status.code(), absl::StrCat(path, ": ", status.message())};
}

}  // namespace ptlaunch
