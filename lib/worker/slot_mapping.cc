#include "lib/worker/slot_mapping.h"

#include <cuda.h>
#include <sys/mman.h>

#include <cstdio>

#include "lib/worker/shared_library.h"

namespace ptlaunch::worker {
namespace {

// The driver's API is used, and not the runtime's, because the runtime would keep a failure and
// report it at the script's next kernel.
class Driver {
  void* library_ = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

 public:
  PTLAUNCH_LOADED(pin, cuMemHostRegister);
  PTLAUNCH_LOADED(unpin, cuMemHostUnregister);
};

const Driver& Cuda() {
  static const Driver driver;
  return driver;
}

}  // namespace

SlotMapping::SlotMapping(const checkpoint::File& slot, int64_t size)
    : mapping_(slot, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, 0, size) {
  // A forked child, such as a data loader, has no business with the slot, and a core file no room.
  madvise(bytes().data(), bytes().size(), MADV_DONTFORK);
  madvise(bytes().data(), bytes().size(), MADV_DONTDUMP);
}

SlotMapping::~SlotMapping() {
  if (pinning_ == Pinning::kPinned) Cuda().unpin(bytes().data());
}

void SlotMapping::Pin() {
  if (pinning_ != Pinning::kUntried) return;
  const CUresult code = Cuda().pin(bytes().data(), bytes().size(), CU_MEMHOSTREGISTER_PORTABLE);
  pinning_ = code == CUDA_SUCCESS ? Pinning::kPinned : Pinning::kRefused;
  if (code == CUDA_SUCCESS) return;
  std::fprintf(stderr,
               "ptlaunch: warning: CUDA cannot pin a checkpoint's memory (code %d), so saves are "
               "slower\n",
               static_cast<int>(code));
}

}  // namespace ptlaunch::worker
