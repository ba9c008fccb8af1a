// A libnccl.so.2 that really moves and sums data, through a file in $TMPDIR that its ID names.
//
//   STANDIN_NCCL_VERSION   what it claims to be
//   STANDIN_NCCL_DELAY_MS  added to each collective
//   STANDIN_NCCL_CORRUPT   its sums are wrong
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nccl.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <format>

// NOLINTBEGIN(readability-identifier-naming)
struct ncclComm {
  static constexpr size_t kSlot = 32 << 20;

  char* Slot(int place) const { return memory + ((place + 1) * kSlot); }

  void Meet() {
    const std::atomic_ref arrivals(*reinterpret_cast<int*>(memory));
    in_call = true;
    ++arrivals;
    for (++meetings; arrivals < meetings * size;) usleep(100);
    in_call = false;
  }

  char* memory;
  int size;
  int rank;
  int meetings = 0;
  std::atomic<bool> in_call = false;
};

namespace {

int Number(const char* name, int fallback = 0) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : static_cast<int>(std::strtol(text, nullptr, 10));
}

bool HasDevice() {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  CUcontext context = nullptr;
  if (cuda != nullptr)
    reinterpret_cast<decltype(cuCtxGetCurrent)*>(dlsym(cuda, "cuCtxGetCurrent"))(&context);
  return context != nullptr;
}

// Shows `size` bytes to all members while `read` runs.
ncclResult_t Share(ncclComm_t comm, const void* own, size_t size, const auto& read) {
  if (size > ncclComm::kSlot) return ncclInvalidArgument;
  usleep(1000 * Number("STANDIN_NCCL_DELAY_MS"));
  std::memcpy(comm->Slot(comm->rank), own, size);
  comm->Meet();
  read();
  comm->Meet();
  return ncclSuccess;
}

template <typename T>
ncclResult_t Reduce(ncclComm_t comm, const void* from, size_t total, void* to, size_t first,
                    size_t count, ncclRedOp_t op) {
  return Share(comm, from, total * sizeof(T), [&] {
    for (size_t i = 0; i < count; ++i) {
      T sum = 0;
      for (int place = 0; place < comm->size; ++place)
        sum += reinterpret_cast<T*>(comm->Slot(place))[first + i];
      static_cast<T*>(to)[i] = op == ncclAvg ? sum / static_cast<T>(comm->size) : sum;
    }
    *static_cast<T*>(to) += static_cast<T>(Number("STANDIN_NCCL_CORRUPT"));
  });
}

ncclResult_t ReduceAs(ncclDataType_t type, auto... arguments) {
  if (type == ncclInt32) return Reduce<int32_t>(arguments...);
  return type == ncclFloat32 ? Reduce<float>(arguments...) : ncclInvalidArgument;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = Number("STANDIN_NCCL_VERSION", NCCL_VERSION_CODE);
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t) { return "stand-in error"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm->in_call) std::abort();  // The real one frees it, and forbids this.
  return ncclCommDestroy(comm);
}

// As in the real one: a password, and then this host's address.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  if (addrinfo* found = nullptr; getaddrinfo(host.data(), nullptr, nullptr, &found) == 0) {
    std::memcpy(id->internal + 8, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  return getrandom(id->internal, 8, 0) == 8 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (!HasDevice()) return ncclUnhandledCudaError;
  if (config->magic != 0xcafebeef || config->minCTAs > config->maxCTAs) return ncclInvalidArgument;
  if (config->maxCTAs != NCCL_CONFIG_UNDEF_INT) {
    std::fprintf(stderr, "stand-in: %d ranks, cga %d, ctas %d to %d\n", size,
                 config->cgaClusterSize, config->minCTAs, config->maxCTAs);
  }
  uint64_t name = 0;
  std::memcpy(&name, id.internal, sizeof(name));
  const std::string path = std::format("{}/nccl-{:x}", std::getenv("TMPDIR"), name);
  const size_t length = (size + 1) * ncclComm::kSlot;
  const int fd = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (ftruncate(fd, static_cast<off_t>(length)) != 0) return ncclSystemError;
  *comm = new ncclComm{
      static_cast<char*>(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)), size,
      rank};
  close(fd);
  (*comm)->Meet();
  unlink(path.c_str());
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
  return ReduceAs(type, comm, from, count, to, 0, count, op);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
  return ReduceAs(type, comm, from, count * comm->size, to, count * comm->rank, count, op);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t size, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return Share(comm, from, size, [&] {
    for (int place = 0; place < comm->size; ++place)
      std::memcpy(static_cast<char*>(to) + (place * size), comm->Slot(place), size);
  });
}
// NOLINTEND(readability-identifier-naming)
