#ifndef PTLAUNCH_LIB_OS_SPAWN_H_
#define PTLAUNCH_LIB_OS_SPAWN_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/os/fd.h"

namespace ptlaunch {

struct SpawnOptions {
  std::string path;
  std::vector<std::string> arguments;    // With argv[0].
  std::vector<std::string> environment;  // NAME=VALUE.
  std::array<int, 3> stdio = {0, 1, 2};
  std::optional<rlimit> open_files;  // Empty: the limit of this process.
  std::vector<int> cpus;             // Empty: those of this process.
  bool dies_with_parent = true;
};

// What kept a child from running its program.
struct StartError {
  // The step of the set-up that failed, such as "start a session". Null if the exec itself failed.
  const char* step = nullptr;
  int error = 0;  // An errno.

  // The machine lacked something, so the program is not at fault.
  bool IsShortage() const;
  // `path` is the program that the child should have run.
  std::string Describe(std::string_view path) const;
};

struct Child {
  pid_t pid = 0;
  Fd errors;

  // Call once the child has exited.
  std::optional<StartError> ReadStartError() const;
};

// Starts a program in a session of its own, with default signal handling. Returns once the child
// has its session, and does not wait for the exec, which a network file system can stall.
absl::StatusOr<Child> Spawn(const SpawnOptions& options);
// The same for several children, which start side by side.
std::vector<absl::StatusOr<Child>> SpawnEach(std::span<const SpawnOptions> all);

// An argv or envp that points into `strings`.
std::vector<char*> NullTerminated(const std::vector<std::string>& strings);

// The CPUs of this process's affinity mask.
std::vector<int> AllowedCpus();

// Keeps the descriptors that this process was started with, apart from 0 to 2, from its children.
void CloseInheritedFilesOnExec();

// Raises this process's limit on open files as far as allowed, and returns the former limit.
rlimit RaiseOpenFileLimit();

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_SPAWN_H_
