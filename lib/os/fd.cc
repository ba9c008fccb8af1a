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

namespace ptlaunch {

void Fd::Reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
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
    return absl::ErrnoToStatus(errno, "cannot open a pseudo-terminal");
  }
  cfmakeraw(&mode);
  tcsetattr(pipe.write.get(), TCSANOW, &mode);
  return pipe;
}

absl::Status WriteAll(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = write(fd, data.data(), data.size());
    if (written >= 0) {
      data.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return absl::ErrnoToStatus(errno, "cannot write");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_size) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return absl::ErrnoToStatus(errno, absl::StrCat("cannot open ", path));
  std::string content;
  std::array<char, 16384> buffer;
  while (content.size() <= max_size) {
    const ssize_t size = read(file.get(), buffer.data(), buffer.size());
    if (size == 0) return content;
    if (size > 0) {
      content.append(buffer.data(), size);
    } else if (errno != EINTR) {
      return absl::ErrnoToStatus(errno, absl::StrCat("cannot read ", path));
    }
  }
  return absl::OutOfRangeError(absl::StrCat(path, " is over the limit of ", max_size, " bytes"));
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
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) return absl::ErrnoToStatus(errno, absl::StrCat("cannot create ", path));
  const absl::Status status = WriteAll(file.get(), data);
  return {status.code(), absl::StrCat(path, ": ", status.message())};
}

}  // namespace ptlaunch
