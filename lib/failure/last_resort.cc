#include "lib/failure/last_resort.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>
#include <new>
#include <system_error>
#include <tuple>

#include "lib/failure/cause.h"
#include "lib/os/shortage.h"

namespace ptlaunch {
namespace {

constexpr size_t kLongestText = 512;

char* words_for_parent = nullptr;

[[noreturn]] void End(const char* reason) {
  // Several threads may run out at the same moment, and the first one speaks for all.
  static std::atomic_flag is_ending;
  while (is_ending.test_and_set()) pause();
  if (words_for_parent != nullptr) {
    snprintf(words_for_parent, kLongestText, "%s", reason);
  } else {
    std::array<char, kLongestText> line{};
    snprintf(line.data(), line.size(), "ptlaunch: cannot go on: %s\n", reason);
    std::ignore = write(STDERR_FILENO, line.data(), std::strlen(line.data()));
  }
  _exit(kExitLauncherFailed);
}

void OnNoMemory() { End(DescribeLimit(ENOMEM).data()); }

void OnUncaughtException() {
  if (const std::exception_ptr uncaught = std::current_exception()) {
    try {
      std::rethrow_exception(uncaught);
    } catch (const std::bad_alloc&) {
      OnNoMemory();
    } catch (const std::system_error& error) {
      const auto limit = DescribeLimit(error.code().value());
      End(limit[0] != 0 ? limit.data() : error.what());
    } catch (const std::exception& error) {
      End(error.what());
    }
  }
  std::abort();
}

// A library that aborts does not say why, so this looks for what is missing. If nothing is, the
// abort is a bug, and takes its course.
void OnAbort(int signal) {
  constexpr size_t kLargestAllocation = 32 << 20;
  if (!HasAddressSpace(kLargestAllocation)) OnNoMemory();
  if (open("/", O_PATH | O_CLOEXEC) < 0) End(DescribeLimit(errno).data());
  raise(signal);
}

}  // namespace

void InstallLastResort() {
  std::set_new_handler(OnNoMemory);
  std::set_terminate(OnUncaughtException);
  struct sigaction action{};
  action.sa_handler = OnAbort;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigaction(SIGABRT, &action, nullptr);
}

LastWords::LastWords()
    : text_(static_cast<char*>(
          mmap(nullptr, kLongestText, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  if (text_ == MAP_FAILED) OnNoMemory();
}

LastWords::~LastWords() { munmap(text_, kLongestText); }

void LastWords::Adopt() { words_for_parent = text_; }

}  // namespace ptlaunch
