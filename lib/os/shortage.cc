#include "lib/os/shortage.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace ptlaunch {
namespace {

constexpr size_t kThreadStackSize = 1 << 20;

// As `ulimit` prints it.
std::array<char, 24> LimitText(int resource, rlim_t unit = 1) {
  std::array<char, 24> text = {"unlimited"};
  if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    snprintf(text.data(), text.size(), "%lu", limit.rlim_cur / unit);
  return text;
}

}  // namespace

std::array<char, 160> DescribeLimit(int error) {
  // pthread_create() also gives EAGAIN when it has no room for the thread's stack.
  if (error == EAGAIN && !HasAddressSpace(2 * kThreadStackSize)) error = ENOMEM;
  std::array<char, 160> text{};
  if (error == EMFILE) {
    snprintf(text.data(), text.size(), "the limit on open files has been reached (ulimit -n is %s)",
             LimitText(RLIMIT_NOFILE).data());
  } else if (error == ENFILE) {
    text = {"the machine's limit on open files has been reached (sysctl fs.file-max)"};
  } else if (error == EAGAIN) {
    snprintf(text.data(), text.size(),
             "the limit on processes and threads has been reached (ulimit -u is %s, and a cgroup's "
             "pids.max counts too)",
             LimitText(RLIMIT_NPROC).data());
  } else if (error == ENOMEM || error == ENOBUFS) {
    snprintf(text.data(), text.size(),
             "the limit on memory has been reached (ulimit -v is %s, and ulimit -d is %s)",
             LimitText(RLIMIT_AS, 1024).data(), LimitText(RLIMIT_DATA, 1024).data());
  }
  return text;
}

absl::Status SystemError(int error, std::string_view what) {
  const auto limit = DescribeLimit(error);
  if (limit[0] == 0) return absl::ErrnoToStatus(error, what);
  return absl::ResourceExhaustedError(absl::StrCat(what, ": ", limit.data()));
}

absl::Status Attempt(std::string_view what, const std::function<void()>& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return SystemError(error.code().value(), what);
  }
  return absl::OkStatus();
}

bool HasAddressSpace(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

int64_t OpenFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
}

bool LeavesFree(int newest, int64_t count) { return newest + count < OpenFileLimit(); }

int64_t ReservedDescriptors() { return std::min<int64_t>(OpenFileLimit() / 8, 1024); }

void UseSmallThreadStacks() {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return;
  pthread_attr_setstacksize(&attributes, kThreadStackSize);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

}  // namespace ptlaunch
