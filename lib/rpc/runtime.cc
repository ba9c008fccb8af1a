#include "lib/rpc/runtime.h"

#include <fcntl.h>
#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>
#include <grpc/support/cpu.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <mutex>
#include <string_view>

#include "lib/os/fd.h"
#include "lib/os/shortage.h"
#include "lib/os/task_thread.h"

namespace ptlaunch::rpc {
namespace {

absl::Status CheckResources() {
  constexpr std::string_view kWhat = "cannot start gRPC";
  constexpr int kDescriptors = 8;
  constexpr size_t kMemory = 8 << 20;
  // gRPC's pool has 4 to 16 threads, by the number of cores, and two threads that look after it.
  // The kernel counts a thread for a moment after it has been joined, hence two more.
  const unsigned thread_count = std::clamp(gpr_cpu_num_cores(), 4U, 16U) + 4;
  std::list<Fd> descriptors;
  while (descriptors.size() < kDescriptors) {
    if (!descriptors.emplace_back(open("/", O_PATH | O_CLOEXEC))) return SystemError(errno, kWhat);
  }
  std::list<TaskThread> threads;
  absl::Status status = Attempt(kWhat, [&] {
    while (threads.size() < thread_count) threads.emplace_back();
  });
  if (!HasAddressSpace(kMemory)) status.Update(SystemError(ENOMEM, kWhat));
  return status;
}

}  // namespace

absl::Status StartRuntime() {
  static std::mutex mutex;
  // Without a lasting reference, gRPC would end its threads with a connection, and need new threads
  // for the next connection.
  static std::shared_ptr<grpc_event_engine::experimental::EventEngine>* engine = nullptr;
  const std::scoped_lock lock(mutex);
  if (engine != nullptr) return absl::OkStatus();
  if (absl::Status status = CheckResources(); !status.ok()) return status;
  grpc_init();
  engine = new auto(grpc_event_engine::experimental::GetDefaultEventEngine());
  return absl::OkStatus();
}

}  // namespace ptlaunch::rpc
