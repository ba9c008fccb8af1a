// NCCL's C API.
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <format>
#include <utility>

#include "tests/standins/machine.h"
#include "tests/standins/nccl/communicator.h"
#include "tests/standins/nccl/log.h"

namespace {

using standin::Algorithm;
using standin::Communicator;
using standin::Failure;
using standin::Plan;
using standin::Ring;
using standin::SizeOf;

// NCCL's tuner prefers its tree for small all-reduces, and its ring for large ones.
constexpr size_t kLargestForTree = 64 << 10;

// The calls between ncclGroupStart() and ncclGroupEnd(). A lone call is a group of its own.
struct CallGroup {
  int depth = 0;
  std::vector<std::pair<Communicator*, Plan>> plans;
  std::vector<Communicator*> ending;
};

CallGroup& OwnGroup() {
  thread_local CallGroup& group = *new CallGroup;  // Static destructors call NCCL too.
  return group;
}

std::array<char, 1024> last_error{};

Communicator* Of(ncclComm_t comm) { return reinterpret_cast<Communicator*>(comm); }
ncclComm_t Handle(Communicator* communicator) { return reinterpret_cast<ncclComm_t>(communicator); }
char* Bytes(const void* data) { return static_cast<char*>(const_cast<void*>(data)); }

ncclResult_t Call(const auto& body) try {
  body();
  if (OwnGroup().depth > 0) return ncclSuccess;
  CallGroup group = std::exchange(OwnGroup(), {});
  for (auto& [communicator, plan] : group.plans) communicator->Launch(std::move(plan));
  for (Communicator* communicator : group.ending) communicator->Close();
  return ncclSuccess;
} catch (const Failure& failure) {
  std::snprintf(last_error.data(), last_error.size(), "%s", failure.reason.c_str());
  return failure.code;
}

Plan& PlanFor(ncclComm_t comm, cudaStream_t stream) {
  auto& plans = OwnGroup().plans;
  for (auto& [communicator, plan] : plans) {
    if (communicator == Of(comm)) return plan;
  }
  return plans.emplace_back(Of(comm), Plan{stream}).second;
}

// `run` gets the ring, and the size in bytes of `count` elements.
ncclResult_t Collective(std::string_view name, ncclComm_t comm, cudaStream_t stream, size_t count,
                        ncclDataType_t type, const auto& run) {
  return Call([&] {
    const size_t size = count * SizeOf(type);
    if (standin::Setting("NCCL_DEBUG_SUBSYS").contains("COLL"))
      standin::LogInfo(std::format("{}: {} bytes", name, size));
    PlanFor(comm, stream)
        .collectives.emplace_back(
            name == "AllReduce" && size <= kLargestForTree ? Algorithm::kTree : Algorithm::kRing,
            [run, size](const Ring& ring) { run(ring, size); });
  });
}

void AddMessage(ncclComm_t comm, cudaStream_t stream, const Plan::Message& message) {
  if (message.peer < 0 || message.peer >= Of(comm)->size())
    throw Failure{ncclInvalidArgument, "invalid peer"};
  PlanFor(comm, stream).messages.push_back(message);
}

void CheckConfig(const ncclConfig_t* config, int size) {
  if (config == nullptr) return;
  if (config->magic != 0xcafebeef || config->minCTAs > config->maxCTAs)
    throw Failure{ncclInvalidArgument, "Invalid config"};
  if (config->blocking == 0)
    throw Failure{ncclInvalidUsage, "the stand-in does not model non-blocking communicators"};
  if (config->maxCTAs == NCCL_CONFIG_UNDEF_INT) return;
  std::fprintf(stderr, "stand-in: %d ranks, cga %d, ctas %d to %d\n", size, config->cgaClusterSize,
               config->minCTAs, config->maxCTAs);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
ncclResult_t ncclGetVersion(int* version) {
  return Call([&] { *version = standin::Number("STANDIN_NCCL_VERSION", NCCL_VERSION_CODE); });
}

const char* ncclGetErrorString(ncclResult_t code) {
  return code == ncclRemoteError ? "remote process exited or there was a network error"
                                 : "stand-in error";
}

const char* ncclGetLastError(ncclComm_t) { return last_error.data(); }

ncclResult_t ncclGroupStart() {
  return Call([] { ++OwnGroup().depth; });
}

ncclResult_t ncclGroupEnd() {
  return Call([] {
    if (OwnGroup().depth == 0) throw Failure{ncclInvalidUsage, "not in a group call"};
    --OwnGroup().depth;
  });
}

// Communicators.

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return Call([&] { *id = standin::StartRoot(); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return Call([&] {
    CheckConfig(config, size);
    *comm = Handle(Communicator::Join(id, size, rank));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  return Call([&] {
    *child = Handle(Of(comm)->Split(color, key));
    if (*child != nullptr) CheckConfig(config, Of(*child)->size());
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return Call([&] { *size = Of(comm)->size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return Call([&] { *rank = Of(comm)->rank(); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return Call([&] { *error = Of(comm)->async_error(); });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return Call([&] { Of(comm)->Drain(); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return Call([&] {
    if (comm != nullptr) OwnGroup().ending.push_back(Of(comm));
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm != nullptr) Of(comm)->Abort();
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int) { return ncclCommAbort(comm); }

// Registering a buffer only makes NCCL faster.
ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** handle) {
  return Call([&] { *handle = buffer; });
}

ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }

// Collectives.

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Collective("AllReduce", comm, stream, count, type, [=](const Ring& ring, size_t size) {
    std::memmove(to, from, size);
    ring.ReduceScatter({Bytes(to), size}, {type, op});
    ring.AllGather({Bytes(to), size}, SizeOf(type));
  });
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Collective("Reduce", comm, stream, count, type, [=](const Ring& ring, size_t size) {
    std::vector<char> whole(Bytes(from), Bytes(from) + size);
    ring.ReduceScatter(whole, {type, op});
    ring.AllGather(whole, SizeOf(type));
    if (Of(comm)->rank() == root) std::ranges::copy(whole, Bytes(to));
  });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Collective("ReduceScatter", comm, stream, count, type, [=](const Ring& ring, size_t size) {
    std::vector<char> whole(Bytes(from), Bytes(from) + (size * Of(comm)->size()));
    ring.ReduceScatter(whole, {type, op});
    std::memcpy(to, whole.data() + (size * Of(comm)->rank()), size);
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective("AllGather", comm, stream, count, type, [=](const Ring& ring, size_t size) {
    std::memmove(Bytes(to) + (size * Of(comm)->rank()), from, size);
    ring.AllGather({Bytes(to), size * Of(comm)->size()}, 1);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective("Broadcast", comm, stream, count, type, [=](const Ring& ring, size_t size) {
    if (Of(comm)->rank() == root) std::memmove(to, from, size);
    ring.Broadcast({Bytes(to), size}, root);
  });
}

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

// Point-to-point messages, and the collectives that NCCL makes of them.

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Call([&] { AddMessage(comm, stream, {peer, true, Bytes(data), count * SizeOf(type)}); });
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Call([&] { AddMessage(comm, stream, {peer, false, Bytes(data), count * SizeOf(type)}); });
}

ncclResult_t ncclAlltoAll(const void* from, void* to, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Call([&] {
    const size_t size = count * SizeOf(type);
    for (int peer = 0; peer < Of(comm)->size(); ++peer) {
      AddMessage(comm, stream, {peer, true, Bytes(from) + (peer * size), size});
      AddMessage(comm, stream, {peer, false, Bytes(to) + (peer * size), size});
    }
  });
}

ncclResult_t ncclGather(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Call([&] {
    const size_t size = count * SizeOf(type);
    AddMessage(comm, stream, {root, true, Bytes(from), size});
    for (int peer = 0; Of(comm)->rank() == root && peer < Of(comm)->size(); ++peer)
      AddMessage(comm, stream, {peer, false, Bytes(to) + (peer * size), size});
  });
}
// NOLINTEND(readability-identifier-naming)
