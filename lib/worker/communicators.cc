#include "lib/worker/communicators.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <format>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace ptlaunch::worker {
namespace {

using topology::Group;

// ncclCommAbort waits for the stream, and the stream may be stuck behind a communicator that cannot
// be aborted. So Abort() stops waiting for NCCL after this long.
constexpr auto kAbortPatience = std::chrono::seconds(3);

// The communicator blocks, as code that is handed one expects: a non-blocking one answers any call
// with ncclInProgress.
ncclConfig_t MakeConfig(const NcclOptions& options) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  // The fields of NCCL 2.17, which every later version accepts.
  config.size = offsetof(ncclConfig_t, splitShare);
  config.version = NCCL_VERSION(2, 17, 0);
  config.cgaClusterSize = options.cga_cluster_size.value_or(NCCL_CONFIG_UNDEF_INT);
  config.minCTAs = options.min_ctas.value_or(NCCL_CONFIG_UNDEF_INT);
  config.maxCTAs = options.max_ctas.value_or(NCCL_CONFIG_UNDEF_INT);
  return config;
}

}  // namespace

ncclUniqueId ShareUniqueId(const Settings& settings, const Group& group, const Patience& patience) {
  std::string purpose;
  ncclUniqueId id{};
  try {
    const Nccl& nccl = Nccl::Load(settings.python);
    purpose = "a unique ID of NCCL " + nccl.Version();
    if (group.IsFirst(settings.rank)) id = nccl.MakeId();
  } catch (const Error& error) {
    // The others would otherwise wait for this rank until their deadline.
    try {
      Exchange(settings, group, "a unique ID, but its NCCL does not work", "", patience);
    } catch (const Error&) {
      throw Error(error);
    }
    throw;
  }
  const std::string own =
      group.IsFirst(settings.rank) ? std::string(id.internal, sizeof(id.internal)) : "";
  Exchange(settings, group, purpose, own, patience).front().copy(id.internal, sizeof(id.internal));
  return id;
}

ncclComm_t Communicators::Get(const Group& group, Deadline deadline) {
  ncclComm_t handle = FindOrMake(group, deadline)->handle();
  ThrowIfAborted();
  return handle;
}

std::shared_ptr<Communicator> Communicators::FindOrMake(const Group& group, Deadline deadline) {
  ThrowIfAborted();
  device_.MakeCurrent();
  std::unique_lock lock(mutex_);
  if (const auto found = by_group_.find(group.name()); found != by_group_.end())
    return found->second;
  lock.unlock();
  // In tenths of a second, because the message of a timeout quotes it.
  using Tenths = std::chrono::duration<int64_t, std::deci>;
  const Tenths left = std::max(Tenths(1), std::chrono::ceil<Tenths>(deadline - Clock::now()));
  const ncclUniqueId id = ShareUniqueId(settings_, group, {left, [this] { ThrowIfAborted(); }});
  auto made = std::make_shared<Communicator>(Nccl::Load(settings_.python));
  lock.lock();
  by_group_[group.name()] = made;
  lock.unlock();

  const std::string action = "connect group " + group.name();
  Await(
      action + ", whose members all have its ID; check the network and NCCL_SOCKET_IFNAME",
      [made, action, id, size = group.size(), place = group.RankIn(settings_.rank),
       config = MakeConfig(settings_.nccl.at(group.name()))]() mutable {
        made->Use([&](const Nccl& nccl, ncclComm_t& handle) {
          nccl.Check(nccl.init(&handle, size, id, place, &config), action);
        });
      },
      deadline);
  return made;
}

// `call` must own all that it uses.
void Communicators::Await(const std::string& action, std::function<void()> call,
                          Deadline deadline) {
  ThrowIfAborted();
  const auto keep_waiting = [&] {
    const std::scoped_lock lock(mutex_);
    return abort_reason_.empty() && Clock::now() < deadline;
  };
  try {
    if (!call_thread_.Run(device_.Selecting(std::move(call)), keep_waiting)) {
      device_.KeepAllMemory();
      Abort(std::format("{}, trying to {}", TimedOut(), action));
    }
  } catch (const Error& error) {
    Abort(error.what());
  }
  ThrowIfAborted();
}

void Communicators::Run(const Group& group, std::string_view kind, NcclCall call,
                        Deadline deadline) {
  const std::string action = std::format("{} over group {}", kind, group.name());
  Await(
      action,
      [communicator = FindOrMake(group, deadline), call = std::move(call), action] {
        communicator->Use(
            [&](const Nccl& nccl, ncclComm_t& handle) { nccl.Check(call(nccl, handle), action); });
      },
      deadline);
}

void Communicators::AllReduce(const Group& group, void* data, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, Deadline deadline) {
  if (group.size() == 1) return;
  const auto call = [=, stream = device_.stream()](const Nccl& nccl, ncclComm_t comm) {
    return nccl.all_reduce(data, data, count, type, op, comm, stream);
  };
  Run(group, "all-reduce", call, deadline);
}

void Communicators::AllGather(const Group& group, const void* from, void* to, size_t size,
                              Deadline deadline) {
  if (group.size() == 1)
    return Await("queue a copy", std::bind_front(QueueCopy, device_.stream(), to, from, size),
                 deadline);
  const auto call = [=, stream = device_.stream()](const Nccl& nccl, ncclComm_t comm) {
    return nccl.all_gather(from, to, size, ncclUint8, comm, stream);
  };
  Run(group, "all-gather", call, deadline);
}

void Communicators::AllGatherRows(const Group& group, const void* from, void* to, size_t rows,
                                  size_t row_size, Deadline deadline) {
  const size_t size = rows * row_size;
  if (size == 0) return;
  if (rows == 1 || group.size() == 1) return AllGather(group, from, to, size, deadline);
  char* stacked = Scratch(size * group.size(), deadline);
  AllGather(group, from, stacked, size, deadline);
  const auto interleave = [=, stream = device_.stream(), members = group.size()] {
    for (int place = 0; place < members; ++place) {
      QueueCopyOfRows(stream, static_cast<char*>(to) + (place * row_size), row_size * members,
                      stacked + (place * size), row_size, rows);
    }
  };
  Await("queue a copy", interleave, deadline);
}

// First across hosts, where each rank fetches only its counterparts' shards, and then within each.
void Communicators::GatherShards(const void* shard, void* whole, size_t shard_size,
                                 Deadline deadline) {
  if (!settings_.layout->spec().mics_hierarchical)
    return AllGather(MicsGroup("mics_shard"), shard, whole, shard_size, deadline);
  const Group& inter = MicsGroup("mics_inter_node");
  const Group& intra = MicsGroup("mics_intra_node");
  char* counterparts = Scratch(shard_size * inter.size(), deadline);
  AllGather(inter, shard, counterparts, shard_size, deadline);
  for (int host = 0; host < inter.size(); ++host) {
    AllGather(intra, counterparts + (host * shard_size),
              static_cast<char*>(whole) + (host * shard_size * intra.size()), shard_size, deadline);
  }
}

void Communicators::ReduceGradients(const void* whole, void* shard, size_t shard_count,
                                    ncclDataType_t type, ncclRedOp_t op, Deadline deadline) {
  const auto call = [=, stream = device_.stream()](const Nccl& nccl, ncclComm_t comm) {
    return nccl.reduce_scatter(whole, shard, shard_count, type, op, comm, stream);
  };
  Run(MicsGroup("mics_shard"), "reduce-scatter", call, deadline);
  AllReduce(MicsGroup("mics_replicate"), shard, shard_count, type, op, deadline);
}

void Communicators::Synchronize(Deadline deadline) {
  const auto start = Clock::now();
  while (!device_.StreamIsIdle()) {
    ThrowIfAborted();
    if (const std::string problem = FindProblem(deadline); !problem.empty()) Abort(problem);
    // Spin for short waits, and add at most a fiftieth to long ones.
    if (const auto waited = Clock::now() - start; waited > std::chrono::milliseconds(1)) {
      std::this_thread::sleep_for(
          std::min<Clock::duration>(waited / 50, std::chrono::milliseconds(10)));
    }
  }
  ThrowIfAborted();
}

// Why to stop waiting for the stream. Empty if there is no reason.
std::string Communicators::FindProblem(Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [group, communicator] : by_group_) {
    if (const char* error = communicator->AsyncError())
      return std::format("group {} failed: {}", group, error);
  }
  if (Clock::now() < deadline) return "";
  // The program's own work is only slow. There is nothing to abort, and it may wait again.
  if (by_group_.empty()) throw Error("timed out waiting for the stream");
  return "a collective " + TimedOut();
}

void Communicators::Abort(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (abort_reason_.empty()) abort_reason_ = reason;
  }
  EndAll(Communicator::Ending::kAbort, Clock::now() + kAbortPatience);
}

// An idle stream does not mean that the last data has been sent, so healthy ones are not aborted.
void Communicators::Close(Deadline deadline) { EndAll(Communicator::Ending::kDestroy, deadline); }

// All at once, since ending one can wait for a kernel of another.
void Communicators::EndAll(Communicator::Ending ending, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const ByGroup communicators = std::exchange(by_group_, {});
  lock.unlock();
  std::vector<std::future<void>> ends;
  for (const auto& [group, communicator] : communicators) {
    // Dropping the promise ends the wait below. That happens when NCCL has returned, or as soon as
    // the communicator turns out to have a thread stuck inside it.
    auto worth_waiting = std::make_shared<std::promise<void>>();
    ends.push_back(worth_waiting->get_future());
    CallOnNewThread(device_.Selecting([=, worth_waiting = std::move(worth_waiting)]() mutable {
      communicator->End(ending, [&] { worth_waiting.reset(); });
      worth_waiting.reset();
    }));
  }
  for (const std::future<void>& ended : ends) ended.wait_until(deadline);
}

const Group& Communicators::MicsGroup(std::string_view name) const {
  if (const Group* group = settings_.layout->Find(name)) return *group;
  throw Error("this needs a layout with --mics-shard-size");
}

char* Communicators::Scratch(size_t size, Deadline deadline) {
  if (size > scratch_size_) {
    Synchronize(deadline);  // Queued work may still use the old one.
    scratch_size_ = 0;
    device_.Free(std::exchange(scratch_, nullptr), deadline);
    scratch_ = device_.Allocate(size, deadline);
    scratch_size_ = size;
  }
  return static_cast<char*>(scratch_);
}

void Communicators::ThrowIfAborted() {
  const std::scoped_lock lock(mutex_);
  if (!abort_reason_.empty()) throw Error("the communicators were aborted: " + abort_reason_);
}

std::string Communicators::TimedOut() const {
  return std::format("timed out after {} s",
                     std::chrono::duration<double>(settings_.timeout).count());
}

}  // namespace ptlaunch::worker
