#ifndef PTLAUNCH_LIB_OS_FD_H_
#define PTLAUNCH_LIB_OS_FD_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace ptlaunch {

// Owns a file descriptor. Every descriptor that ptlaunch opens is close-on-exec.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept {
    Reset(other.Release());
    return *this;
  }
  ~Fd() { Reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }
  void Reset(int fd = -1);

 private:
  int fd_ = -1;
};

// A one-way channel whose read end never blocks.
struct Pipe {
  Fd read;
  Fd write;
};

absl::StatusOr<Pipe> MakePipe();

// A pipe whose writer sees a terminal. Bytes pass through unchanged.
absl::StatusOr<Pipe> MakeTerminalPipe();

// Whether two descriptors lead to the same file, pipe or terminal.
bool SameFile(int a, int b);

// Blocks until all is written, also where another process made `fd` non-blocking. With such a
// descriptor, it fails once the reader has taken nothing for as long as `patience`. After any other
// failure, errno is still that of the write.
absl::Status WriteAll(int fd, std::string_view data,
                      absl::Duration patience = absl::InfiniteDuration());

// Fails with OutOfRange if the file holds more than `max_size` bytes.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_size);
// The same for a path that a worker controls. A FIFO or a device could block for ever, and is
// refused.
absl::StatusOr<std::string> ReadPlainFile(const std::string& path, size_t max_size);

// Writes in place, since a mounted file or a device cannot be renamed over. A FIFO gets a few
// seconds to find a reader, and its reader gets as long to take the next bytes.
absl::Status WriteFile(const std::string& path, std::string_view data);

// Replaces a plain file in one step where it can, since several nodes may share it.
absl::Status ReplaceFile(const std::string& path, std::string_view data);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_FD_H_
