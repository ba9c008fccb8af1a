#include "lib/checkpoint/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ptlaunch::checkpoint {
namespace {

// A piece stays in the CPU's cache between the visitor and the checksum.
constexpr int64_t kPiece = 256 << 10;
// Mapped pages count towards a process's size, and the kernel kills the largest process when memory
// runs out. That must not be the agent, so only this much of a file is mapped at a time.
constexpr int64_t kWindow = 16 << 20;

class Hasher {
 public:
  Hasher() { XXH3_64bits_reset(&state_); }

  void Add(std::span<const char> bytes) {
    XXH3_64bits_update(&state_, bytes.data(), bytes.size());
    size_ += std::ssize(bytes);
  }
  int64_t size() const { return size_; }
  Fingerprint result() const { return {size_, XXH3_64bits_digest(&state_)}; }

 private:
  XXH3_state_t state_{};
  int64_t size_ = 0;
};

}  // namespace

File::File(const std::filesystem::path& path, int flags) : name_(path) {
  // O_NONBLOCK keeps a FIFO in a file's place from blocking for ever.
  fd_ = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (fd_ < 0) Fail("open");
}

File File::InMemory() {
  File file(memfd_create("ptlaunch-checkpoint", MFD_CLOEXEC), "a checkpoint's memory");
  if (file.fd_ < 0 || fchmod(file.fd_, S_IRUSR | S_IWUSR) != 0) file.Fail("create");
  return file;
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

void File::Fail(const std::string& action) const {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot " + action + " " + name_);
}

int64_t File::size() const {
  struct stat facts{};
  if (fstat(fd_, &facts) != 0) Fail("examine");
  return facts.st_size;
}

void File::Resize(int64_t new_size) const {
  const int64_t old_size = size();
  if (new_size <= old_size) {
    if (ftruncate(fd_, new_size) != 0) Fail("shrink");
    return;
  }
  // A signal undoes the call that it interrupts, so each call is short.
  for (int64_t at = old_size; at < new_size; at += kWindow) {
    if (TEMP_FAILURE_RETRY(fallocate(fd_, 0, at, std::min(kWindow, new_size - at))) != 0)
      Fail("allocate");
  }
}

void File::Append(std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd_, bytes.data(), bytes.size()));
    if (written < 0) Fail("write");
    bytes = bytes.subspan(written);
  }
}

void File::Sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(fd_) != 0 && errno != EINVAL) Fail("sync");
}

Fingerprint File::Read(const Visitor& visit) const {
  Hasher hasher;
  std::vector<char> buffer(4 * kPiece);
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(fd_, buffer.data(), buffer.size(), hasher.size()));
    if (got < 0) Fail("read");
    if (got == 0) return hasher.result();
    const std::span piece = std::span(buffer).first(got);
    visit(piece);
    hasher.Add(piece);
  }
}

Fingerprint File::Scan(const Visitor& visit) const {
  Hasher hasher;
  for (const int64_t end = size(); hasher.size() < end;) {
    const Mapping window(*this, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, hasher.size(),
                         std::min(kWindow, end - hasher.size()));
    for (std::span rest = window.bytes(); !rest.empty();) {
      const std::span piece = rest.first(std::min(kPiece, std::ssize(rest)));
      visit(piece);
      hasher.Add(piece);
      rest = rest.subspan(piece.size());
    }
  }
  return hasher.result();
}

Mapping::Mapping(const File& file, int protection, int flags, int64_t offset, int64_t size) {
  void* start = mmap(nullptr, size, protection, flags, file.fd(), offset);
  if (start == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot map " + std::to_string(size) + " bytes of a checkpoint");
  }
  bytes_ = {static_cast<char*>(start), static_cast<size_t>(size)};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

uint64_t ChecksumOf(std::span<const char> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace ptlaunch::checkpoint
