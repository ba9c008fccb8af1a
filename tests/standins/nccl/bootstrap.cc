#include "tests/standins/nccl/bootstrap.h"

#include <cuda.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <thread>

#include "tests/standins/machine.h"

namespace standin {
namespace {

// The first bytes of an ID, laid out as in NCCL.
struct Id {
  uint64_t password;
  sockaddr_in root;
};

struct Arrival {
  int size;
  int rank;
  Member member;
};

const AbortFlag kNever = false;

void ServeRoot(const Socket& listener) try {
  std::vector<Member> members;
  std::map<int, Socket> callers;
  do {
    Socket caller = listener.Accept(kNever);
    Arrival arrival{};
    Move({Transfer::Receive(caller, &arrival, sizeof(arrival))}, kNever);
    if (members.empty()) members.resize(arrival.size);
    if (arrival.size != std::ssize(members) || callers.contains(arrival.rank)) return;
    members[arrival.rank] = arrival.member;
    callers[arrival.rank] = std::move(caller);
  } while (callers.size() < members.size());
  for (const auto& [rank, caller] : callers)
    Move({Transfer::Send(caller, members.data(), members.size() * sizeof(Member))}, kNever);
} catch (const Failure&) {
  return;  // A rank has gone. The others see their connections close.
}

}  // namespace

Member Myself(const Socket& listener) {
  CUdevice device = 0;
  if (cuCtxGetDevice(&device) != CUDA_SUCCESS)
    throw Failure{ncclUnhandledCudaError, "this thread has selected no GPU"};
  std::array<char, 256> hostname{};
  gethostname(hostname.data(), hostname.size() - 1);
  Member own{listener.address(), std::hash<std::string>()(Setting("NCCL_HOSTID", hostname.data()))};
  cuDeviceGetAttribute(&own.pci_bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
  return own;
}

ncclUniqueId StartRoot() {
  Socket listener = Socket::Listen();
  const Id fields{std::random_device()(), listener.address()};
  std::thread(ServeRoot, std::move(listener)).detach();
  ncclUniqueId id{};
  std::memcpy(id.internal, &fields, sizeof(fields));
  return id;
}

std::vector<Member> CheckIn(const ncclUniqueId& id, int size, int rank, const Member& own) {
  Id fields{};
  std::memcpy(&fields, id.internal, sizeof(fields));
  const Socket root = Socket::Dial(fields.root, kNever);
  const Arrival arrival{size, rank, own};
  std::vector<Member> members(size);
  Move({Transfer::Send(root, &arrival, sizeof(arrival)),
        Transfer::Receive(root, members.data(), size * sizeof(Member))},
       kNever);
  return members;
}

}  // namespace standin
