#include "lib/worker/communicators.h"

#include <cstddef>
#include <cstring>
#include <format>
#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "lib/worker/agent_link.h"

namespace ptlaunch::worker {
namespace {

using Clock = std::chrono::steady_clock;
using topology::Group;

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

// A call that never returns can then be left behind.
std::future<void> Detach(const Device& device, std::function<void()> call) {
  std::packaged_task<void()> task([select = device.Selector(), call = std::move(call)] {
    select();
    call();
  });
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  return done;
}

}  // namespace

ncclUniqueId ShareUniqueId(const Settings& settings, const Group& group) {
  std::string purpose;
  ncclUniqueId id{};
  try {
    const Nccl& nccl = Nccl::Load(settings.python);
    purpose = "a unique ID of NCCL " + nccl.Version();
    if (group.IsFirst(settings.rank)) id = nccl.MakeId();
  } catch (const Error& error) {
    // The others would otherwise wait for this rank until their deadline.
    try {
      Exchange(settings, group, "a unique ID, but its NCCL does not work", "");
    } catch (const Error&) {
      throw Error(error);
    }
    throw;
  }
  const std::string own =
      group.IsFirst(settings.rank) ? std::string(id.internal, sizeof(id.internal)) : "";
  Exchange(settings, group, purpose, own).front().copy(id.internal, sizeof(id.internal));
  return id;
}

Communicators::Communicators(const Settings& settings, Device& device)
    : settings_(settings), device_(device), nccl_(Nccl::Load(settings.python)) {}

// An idle stream does not mean that the last data has been sent, so healthy ones are not aborted.
Communicators::~Communicators() { EndAll(by_group_, nccl_.destroy); }

// All at once, since ending one can wait for a kernel of another.
void Communicators::EndAll(const std::map<std::string, ncclComm_t>& communicators,
                           ncclResult_t (*end)(ncclComm_t)) const {
  std::vector<std::future<void>> ends;
  ends.reserve(communicators.size());
  for (const auto& [group, communicator] : communicators)
    ends.push_back(Detach(device_, [end, communicator] { end(communicator); }));
  const auto deadline = Clock::now() + settings_.timeout;
  for (const std::future<void>& ended : ends) ended.wait_until(deadline);
}

ncclComm_t Communicators::Get(const Group& group) {
  ThrowIfAborted();
  device_.MakeCurrent();
  std::unique_lock lock(mutex_);
  if (const auto found = by_group_.find(group.name()); found != by_group_.end())
    return found->second;
  lock.unlock();
  ncclComm_t communicator = Create(group);
  lock.lock();
  return by_group_[group.name()] = communicator;
}

// For calls that wait for peers. `call` must own all that it uses.
void Communicators::Await(const std::string& action, std::function<void()> call) {
  std::future<void> done = Detach(device_, std::move(call));
  const auto deadline = Clock::now() + settings_.timeout;
  while (done.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    if (Clock::now() >= deadline) Abort(std::format("{}, trying to {}", TimedOut(), action));
    ThrowIfAborted();
  }
  try {
    done.get();
  } catch (const Error& error) {
    Abort(error.what());
    throw;
  }
}

ncclComm_t Communicators::Create(const Group& group) {
  const ncclUniqueId id = ShareUniqueId(settings_, group);
  const std::string action = "connect group " + group.name();
  const auto made = std::make_shared<ncclComm_t>();
  Await(action + ", whose members all have its ID; check the network and NCCL_SOCKET_IFNAME",
        [&nccl = nccl_, made, action, id, size = group.size(), place = group.RankIn(settings_.rank),
         config = MakeConfig(settings_.nccl.at(group.name()))]() mutable {
          nccl.Check(nccl.init(made.get(), size, id, place, &config), action);
        });
  return *made;
}

void Communicators::Run(const Group& group, std::string_view kind,
                        const std::function<ncclResult_t(ncclComm_t)>& call) {
  ncclComm_t communicator = Get(group);
  const auto action = [&] { return std::format("{} over group {}", kind, group.name()); };
  std::unique_lock lock(mutex_);
  if (abort_reason_.empty() && connected_.emplace(group.name(), kind).second) {
    by_group_.erase(group.name());  // Out of an abort's reach while a thread is inside it.
    lock.unlock();
    Await(action(), [&nccl = nccl_, call, communicator, text = action()] {
      nccl.Check(call(communicator), text);
    });
    lock.lock();
    by_group_[group.name()] = communicator;
    return;
  }
  const ncclResult_t code = abort_reason_.empty() ? call(communicator) : ncclSuccess;
  lock.unlock();
  if (code != ncclSuccess)
    Abort(std::format("NCCL cannot {}: {}", action(), nccl_.error_string(code)));
  ThrowIfAborted();
}

void Communicators::AllReduce(const Group& group, void* data, size_t count, ncclDataType_t type) {
  if (group.size() == 1) return;
  Run(group, "all-reduce", [=, &nccl = nccl_, stream = device_.stream()](ncclComm_t comm) {
    return nccl.all_reduce(data, data, count, type, ncclSum, comm, stream);
  });
}

void Communicators::AllGather(const Group& group, const void* from, void* to, size_t size) {
  if (group.size() == 1) return device_.Copy(to, from, size);
  Run(group, "all-gather", [=, &nccl = nccl_, stream = device_.stream()](ncclComm_t comm) {
    return nccl.all_gather(from, to, size, ncclUint8, comm, stream);
  });
}

void Communicators::AllGatherRows(const Group& group, const void* from, void* to, size_t rows,
                                  size_t row_size) {
  const size_t size = rows * row_size;
  if (size == 0) return;
  if (rows == 1 || group.size() == 1) return AllGather(group, from, to, size);
  char* stacked = Scratch(size * group.size());
  AllGather(group, from, stacked, size);
  for (int place = 0; place < group.size(); ++place) {
    device_.CopyRows(static_cast<char*>(to) + (place * row_size), row_size * group.size(),
                     stacked + (place * size), row_size, rows);
  }
}

// First across hosts, where each rank fetches only its counterparts' shards, and then within each.
void Communicators::GatherShards(const void* shard, void* whole, size_t shard_size) {
  if (!settings_.layout->spec().mics_hierarchical)
    return AllGather(MicsGroup("mics_shard"), shard, whole, shard_size);
  const Group& inter = MicsGroup("mics_inter_node");
  const Group& intra = MicsGroup("mics_intra_node");
  char* counterparts = Scratch(shard_size * inter.size());
  AllGather(inter, shard, counterparts, shard_size);
  for (int host = 0; host < inter.size(); ++host) {
    AllGather(intra, counterparts + (host * shard_size),
              static_cast<char*>(whole) + (host * shard_size * intra.size()), shard_size);
  }
}

void Communicators::ReduceGradients(const void* whole, void* shard, size_t shard_count,
                                    ncclDataType_t type, ncclRedOp_t op) {
  Run(MicsGroup("mics_shard"), "reduce-scatter",
      [=, &nccl = nccl_, stream = device_.stream()](ncclComm_t comm) {
        return nccl.reduce_scatter(whole, shard, shard_count, type, op, comm, stream);
      });
  const Group& replicas = MicsGroup("mics_replicate");
  if (replicas.size() == 1) return;
  Run(replicas, "all-reduce", [=, &nccl = nccl_, stream = device_.stream()](ncclComm_t comm) {
    return nccl.all_reduce(shard, shard, shard_count, type, op, comm, stream);
  });
}

void Communicators::Synchronize() {
  const auto start = Clock::now();
  while (!device_.StreamIsIdle()) {
    std::string problem =
        Clock::now() - start >= settings_.timeout ? "a collective " + TimedOut() : "";
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& [group, communicator] : by_group_) {
        ncclResult_t code = ncclSuccess;
        nccl_.async_error(communicator, &code);
        if (code != ncclSuccess && code != ncclInProgress)
          problem = std::format("group {} failed: {}", group, nccl_.error_string(code));
      }
    }
    if (!problem.empty()) Abort(problem);
    ThrowIfAborted();
    // Spin for short waits, and add at most a fiftieth to long ones.
    if (const auto waited = Clock::now() - start; waited > std::chrono::milliseconds(1)) {
      std::this_thread::sleep_for(
          std::min<Clock::duration>(waited / 50, std::chrono::milliseconds(10)));
    }
  }
  ThrowIfAborted();
}

void Communicators::Abort(const std::string& reason) {
  std::unique_lock lock(mutex_);
  if (abort_reason_.empty()) abort_reason_ = reason;
  const auto communicators = std::exchange(by_group_, {});
  lock.unlock();
  EndAll(communicators, nccl_.abort);
}

const Group& Communicators::MicsGroup(std::string_view name) const {
  if (const Group* group = settings_.layout->Find(name)) return *group;
  throw Error("this needs a layout with --mics-shard-size");
}

char* Communicators::Scratch(size_t size) {
  if (size > scratch_size_) {
    Synchronize();  // Queued work may still use the old one.
    scratch_size_ = 0;
    device_.Free(std::exchange(scratch_, nullptr));
    scratch_ = device_.Allocate(size);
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
