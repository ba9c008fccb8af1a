// One rank's part of a checkpoint, in memory or on disk, and the checksum that guards it. A failed
// system call throws std::system_error.
#ifndef PTLAUNCH_LIB_CHECKPOINT_FILE_H_
#define PTLAUNCH_LIB_CHECKPOINT_FILE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace ptlaunch::checkpoint {

// Bytes are not what was saved.
class Damaged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Fingerprint {
  int64_t size = 0;
  // XXH3, 64 bits.
  uint64_t checksum = 0;

  bool operator==(const Fingerprint&) const = default;
};

class File {
 public:
  using Visitor = std::function<void(std::span<char>)>;

  // Takes the descriptor over. `name` is for messages.
  File(int fd, std::string name) : fd_(fd), name_(std::move(name)) {}
  // `flags` are those of open().
  File(const std::filesystem::path& path, int flags);
  // An empty file in memory, which only this user can open.
  static File InMemory();
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)), name_(std::move(other.name_)) {}
  ~File();

  int fd() const { return fd_; }
  int64_t size() const;
  // Also takes the memory, so that a later write cannot fail.
  void Resize(int64_t size) const;
  void Append(std::span<const char> bytes) const;
  void Sync() const;

  // Passes the bytes to `visit`, piece by piece, and returns their fingerprint.
  Fingerprint Read(const Visitor& visit = [](std::span<char>) {}) const;
  // The same without a copy, and `visit` may fill each piece. This is only for a file in memory,
  // because a mapping turns a disk's error into SIGBUS.
  Fingerprint Scan(const Visitor& visit = [](std::span<char>) {}) const;

 private:
  [[noreturn]] void Fail(const std::string& action) const;

  int fd_;
  std::string name_;
};

// `protection` and `flags` are those of mmap().
class Mapping {
 public:
  Mapping(const File& file, int protection, int flags, int64_t offset, int64_t size);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Mapping();

  std::span<char> bytes() const { return bytes_; }

 private:
  std::span<char> bytes_;
};

uint64_t ChecksumOf(std::span<const char> bytes);

}  // namespace ptlaunch::checkpoint

#endif  // PTLAUNCH_LIB_CHECKPOINT_FILE_H_
