#include "ptlaunch/c_api.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <format>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lib/worker/agent_link.h"
#include "lib/worker/checkpoints.h"
#include "lib/worker/communicators.h"
#include "lib/worker/device.h"
#include "lib/worker/settings.h"

// NOLINTBEGIN(readability-identifier-naming)
using ptlaunch::worker::Checkpoints;
using ptlaunch::worker::Communicators;
using ptlaunch::worker::Deadline;
using ptlaunch::worker::Device;
using ptlaunch::worker::Error;
using ptlaunch::worker::Nccl;

struct ptlaunch_group {
  ptlaunch_context& context;
  const ptlaunch::topology::Group& ranks;
};

struct ptlaunch_context {
  Device& NeedDevice() {
    if (!device) throw Error("this needs a GPU, but " + why_no_device);
    return *device;
  }

  Communicators& NeedCommunicators() {
    NeedDevice();
    return *communicators;
  }

  Checkpoints& NeedCheckpoints() {
    return checkpoints ? *checkpoints : checkpoints.emplace(settings);
  }

  // For a call of the API that starts now. All of the call's steps share it.
  Deadline NewDeadline() const { return ptlaunch::worker::Clock::now() + settings.timeout; }

  ptlaunch::worker::Settings settings;
  std::deque<ptlaunch_group> groups;
  std::string why_no_device;
  std::unique_ptr<Device> device;
  std::optional<Communicators> communicators;  // Set if there is a device.
  std::optional<Checkpoints> checkpoints;
};

namespace {

thread_local std::string last_error;

ptlaunch_status Catch(const auto& body) {
  try {
    body();
    return 0;
  } catch (const ptlaunch::worker::Signalled& error) {
    last_error = error.what();
    return PTLAUNCH_INTERRUPTED;
  } catch (const std::exception& error) {
    last_error = error.what();
    return 1;
  }
}

std::optional<int> VirtualStage(int stage) {
  return stage < 0 ? std::nullopt : std::optional(stage);
}

std::string Bytes(const void* data, size_t size) {
  return size == 0 ? "" : std::string(static_cast<const char*>(data), size);
}

}  // namespace

const char* ptlaunch_last_error() { return last_error.c_str(); }

ptlaunch_status ptlaunch_init(const char* const* options, ptlaunch_context** context) {
  return Catch([&] {
    ptlaunch::topology::Pairs pairs;
    for (; options != nullptr && *options != nullptr; ++options) {
      const std::string_view option = *options;
      const size_t equals = option.find('=');
      if (equals == 0 || equals == std::string_view::npos)
        throw Error(std::format("the option '{}' is not KEY=VALUE", option));
      pairs[std::string(option.substr(0, equals))] = option.substr(equals + 1);
    }
    auto made =
        std::make_unique<ptlaunch_context>(ptlaunch::worker::ReadSettings(std::move(pairs)));
    for (const auto& group : made->settings.layout->groups())
      made->groups.emplace_back(*made, group);
    made->device = Device::Select(made->settings, made->why_no_device);
    if (made->device) made->communicators.emplace(made->settings, *made->device);
    *context = made.release();
  });
}

void ptlaunch_destroy(ptlaunch_context* context) {
  if (context != nullptr && context->device) {
    const Deadline deadline = context->NewDeadline();
    Catch([&] { context->communicators->Synchronize(deadline); });
    Catch([&] { context->communicators->Close(deadline); });
    Catch([&] { context->device->Close(deadline); });
  }
  delete context;
}

int ptlaunch_rank(const ptlaunch_context* context) { return context->settings.rank; }
int ptlaunch_world_size(const ptlaunch_context* context) { return context->settings.world_size; }
int ptlaunch_local_rank(const ptlaunch_context* context) { return context->settings.local_rank; }
int ptlaunch_host_nproc(const ptlaunch_context* context) { return context->settings.host_nproc; }
int ptlaunch_host_rank(const ptlaunch_context* context) { return context->settings.host_rank; }
int ptlaunch_generation(const ptlaunch_context* context) { return context->settings.generation; }
double ptlaunch_timeout(const ptlaunch_context* context) {
  return std::chrono::duration<double>(context->settings.timeout).count();
}
double ptlaunch_memory_fraction(const ptlaunch_context* context) {
  return context->settings.memory_fraction;
}
void ptlaunch_heartbeat(const ptlaunch_context* context) {
  Catch([&] { SendHeartbeat(context->settings); });
}
void ptlaunch_replace_node(const ptlaunch_context* context, const char* reason) {
  Catch([&] { AskForReplacement(context->settings, reason == nullptr ? "" : reason); });
}
int ptlaunch_has_seed(const ptlaunch_context* context) {
  return context->settings.layout->spec().seed.has_value();
}
int64_t ptlaunch_data_seed(const ptlaunch_context* context) {
  return context->settings.layout->DataSeed();
}
int64_t ptlaunch_tensor_seed(const ptlaunch_context* context) {
  return context->settings.layout->TensorSeed(context->settings.rank);
}
int ptlaunch_virtual_pp(const ptlaunch_context* context) {
  return context->settings.layout->spec().virtual_pp;
}
int ptlaunch_is_first_stage(const ptlaunch_context* context, int virtual_stage) {
  return context->settings.layout->IsFirstStage(context->settings.rank,
                                                VirtualStage(virtual_stage));
}
int ptlaunch_is_last_stage(const ptlaunch_context* context, int virtual_stage) {
  return context->settings.layout->IsLastStage(context->settings.rank, VirtualStage(virtual_stage));
}
int ptlaunch_mics_span_nodes(const ptlaunch_context* context) {
  return context->settings.layout->MicsSpanNodes(context->settings.devices_per_node);
}

ptlaunch_status ptlaunch_checkpoint_save(ptlaunch_context* context, int64_t step, const void* data,
                                         size_t size) {
  return Catch(
      [&] { context->NeedCheckpoints().SaveBytes(step, {static_cast<const char*>(data), size}); });
}

ptlaunch_status ptlaunch_checkpoint_restore(ptlaunch_context* context, void* data, size_t capacity,
                                            size_t* size, int64_t* step) {
  return Catch([&] {
    *step = context->NeedCheckpoints()
                .RestoreBytes({static_cast<char*>(data), capacity}, *size)
                .value_or(-1);
  });
}

ptlaunch_status ptlaunch_checkpoint_wait(ptlaunch_context* context) {
  return Catch([&] { context->NeedCheckpoints().AwaitBytes(); });
}

ptlaunch_status ptlaunch_checkpoint_begin(ptlaunch_context* context, int64_t step, size_t size,
                                          int pin, void** file) {
  return Catch([&] {
    *file = context->NeedCheckpoints().Begin(step, static_cast<int64_t>(size), pin != 0).data();
  });
}

ptlaunch_status ptlaunch_checkpoint_end(ptlaunch_context* context) {
  return Catch([&] { context->NeedCheckpoints().End(); });
}

ptlaunch_status ptlaunch_checkpoint_await(ptlaunch_context* context) {
  return Catch([&] { context->NeedCheckpoints().Await(); });
}

ptlaunch_status ptlaunch_checkpoint_open(ptlaunch_context* context, int64_t* step,
                                         int* world_size) {
  return Catch([&] {
    const auto opened = context->NeedCheckpoints().Open().value_or(Checkpoints::Opened{.step = -1});
    *step = opened.step;
    *world_size = opened.world_size;
  });
}

ptlaunch_status ptlaunch_checkpoint_part(ptlaunch_context* context, int rank, void** file,
                                         size_t* size) {
  return Catch([&] {
    const std::span part = context->NeedCheckpoints().Part(rank);
    *file = part.data();
    *size = part.size();
  });
}

ptlaunch_status ptlaunch_checkpoint_verify(ptlaunch_context* context, int rank) {
  return Catch([&] { context->NeedCheckpoints().Verify(rank); });
}

void ptlaunch_checkpoint_close(ptlaunch_context* context) {
  if (context->checkpoints) context->checkpoints->Close();
}

ptlaunch_group* ptlaunch_group_at(ptlaunch_context* context, int index) {
  return index >= 0 && index < std::ssize(context->groups) ? &context->groups[index] : nullptr;
}

ptlaunch_status ptlaunch_find_group(ptlaunch_context* context, const char* name,
                                    ptlaunch_group** group) {
  std::string names;
  for (ptlaunch_group& candidate : context->groups) {
    if (candidate.ranks.name() == name) {
      *group = &candidate;
      return 0;
    }
    names += (names.empty() ? "" : ", ") + candidate.ranks.name();
  }
  last_error = std::format("this layout has no group '{}'; it has {}", name, names);
  return 1;
}

const char* ptlaunch_group_name(const ptlaunch_group* group) { return group->ranks.name().c_str(); }
int ptlaunch_group_size(const ptlaunch_group* group) { return group->ranks.size(); }
int ptlaunch_group_rank(const ptlaunch_group* group) {
  return group->ranks.RankIn(group->context.settings.rank);
}

int ptlaunch_group_member(const ptlaunch_group* group, int place) {
  const int size = group->ranks.size();
  return group->ranks.Member(group->context.settings.rank, ((place % size) + size) % size);
}

int ptlaunch_group_same(const ptlaunch_group* a, const ptlaunch_group* b) {
  return a->ranks.SameAs(b->ranks);
}

int ptlaunch_group_nccl_option(const ptlaunch_group* group, const char* name) {
  const auto& options = group->context.settings.nccl.at(group->ranks.name());
  const std::string_view wanted = name;
  if (wanted == "cga_cluster_size") return options.cga_cluster_size.value_or(-1);
  if (wanted == "min_ctas") return options.min_ctas.value_or(-1);
  return wanted == "max_ctas" ? options.max_ctas.value_or(-1) : -1;
}

ptlaunch_status ptlaunch_barrier(ptlaunch_group* group) {
  return Catch([&] { Exchange(group->context.settings, group->ranks, "a barrier", ""); });
}

ptlaunch_status ptlaunch_host_broadcast(ptlaunch_group* group, void* data, size_t size, int root) {
  return Catch([&] {
    if (root < 0 || root >= group->ranks.size())
      throw Error(std::format("root {} is no place in a group of {}", root, group->ranks.size()));
    Exchange(group->context.settings, group->ranks,
             std::format("a broadcast of {} bytes from place {}", size, root),
             root == ptlaunch_group_rank(group) ? Bytes(data, size) : "")[root]
        .copy(static_cast<char*>(data), size);
  });
}

ptlaunch_status ptlaunch_host_all_gather(ptlaunch_group* group, const void* own, void* all,
                                         size_t size) {
  return Catch([&] {
    auto* next = static_cast<char*>(all);
    for (const std::string& part :
         Exchange(group->context.settings, group->ranks,
                  std::format("an all-gather of {} bytes", size), Bytes(own, size))) {
      next += part.copy(next, size);
    }
  });
}

ptlaunch_status ptlaunch_nccl_unique_id(ptlaunch_group* group, char* id) {
  static_assert(sizeof(ncclUniqueId) == PTLAUNCH_UNIQUE_ID_BYTES);
  return Catch([&] {
    std::memcpy(id, ShareUniqueId(group->context.settings, group->ranks).internal,
                sizeof(ncclUniqueId));
  });
}

ptlaunch_status ptlaunch_make_nccl_unique_id(ptlaunch_context* context, char* id) {
  return Catch([&] {
    std::memcpy(id, Nccl::Load(context->settings.python).MakeId().internal, sizeof(ncclUniqueId));
  });
}

ptlaunch_status ptlaunch_nccl_version(ptlaunch_context* context, int* version) {
  return Catch([&] {
    const Nccl& nccl = Nccl::Load(context->settings.python);
    nccl.Check(nccl.get_version(version), "tell its version");
  });
}

ptlaunch_status ptlaunch_nccl_path(ptlaunch_context* context, const char** path) {
  return Catch([&] { *path = Nccl::Load(context->settings.python).Path(); });
}

int ptlaunch_device(const ptlaunch_context* context) {
  return context->device ? context->device->ordinal() : -1;
}
const char* ptlaunch_device_name(const ptlaunch_context* context) {
  return (context->device ? context->device->name() : context->why_no_device).c_str();
}
size_t ptlaunch_memory_budget(const ptlaunch_context* context) {
  return context->device ? context->device->budget() : 0;
}

ptlaunch_status ptlaunch_stream(ptlaunch_context* context, CUstream_st** stream) {
  return Catch([&] { *stream = context->NeedDevice().stream(); });
}

ptlaunch_status ptlaunch_allocate(ptlaunch_context* context, size_t size, void** memory) {
  return Catch([&] { *memory = context->NeedDevice().Allocate(size, context->NewDeadline()); });
}

ptlaunch_status ptlaunch_free(ptlaunch_context* context, void* memory) {
  const Deadline deadline = context->NewDeadline();
  Catch([&] { context->NeedCommunicators().Synchronize(deadline); });
  return Catch([&] { context->NeedDevice().Free(memory, deadline); });
}

ptlaunch_status ptlaunch_copy(ptlaunch_context* context, void* to, const void* from, size_t size) {
  return Catch([&] {
    const Deadline deadline = context->NewDeadline();
    // A copy to pageable memory would wait for the stream with no deadline.
    context->NeedCommunicators().Synchronize(deadline);
    ptlaunch::worker::QueueCopy(context->device->stream(), to, from, size);
    context->communicators->Synchronize(deadline);
  });
}

ptlaunch_status ptlaunch_synchronize(ptlaunch_context* context) {
  return Catch([&] { context->NeedCommunicators().Synchronize(context->NewDeadline()); });
}

void ptlaunch_abort(ptlaunch_context* context) {
  Catch([&] { context->NeedCommunicators().Abort("the program asked for it"); });
}

ptlaunch_status ptlaunch_nccl_comm(ptlaunch_group* group, ncclComm** comm) {
  return Catch([&] {
    *comm = group->context.NeedCommunicators().Get(group->ranks, group->context.NewDeadline());
  });
}

static_assert(int{PTLAUNCH_INT32} == int{ncclInt32} && int{PTLAUNCH_INT64} == int{ncclInt64} &&
              int{PTLAUNCH_FLOAT16} == int{ncclFloat16} &&
              int{PTLAUNCH_FLOAT32} == int{ncclFloat32} &&
              int{PTLAUNCH_FLOAT64} == int{ncclFloat64} &&
              int{PTLAUNCH_BFLOAT16} == int{ncclBfloat16});

ptlaunch_status ptlaunch_all_reduce(ptlaunch_group* group, void* data, size_t count,
                                    ptlaunch_type type) {
  return Catch([&] {
    group->context.NeedCommunicators().AllReduce(group->ranks, data, count,
                                                 static_cast<ncclDataType_t>(type), ncclSum,
                                                 group->context.NewDeadline());
  });
}

ptlaunch_status ptlaunch_all_gather(ptlaunch_group* group, const void* own, void* all, size_t rows,
                                    size_t row_size) {
  return Catch([&] {
    group->context.NeedCommunicators().AllGatherRows(group->ranks, own, all, rows, row_size,
                                                     group->context.NewDeadline());
  });
}

ptlaunch_status ptlaunch_mics_all_gather(ptlaunch_context* context, const void* shard, void* whole,
                                         size_t shard_size) {
  return Catch([&] {
    context->NeedCommunicators().GatherShards(shard, whole, shard_size, context->NewDeadline());
  });
}

ptlaunch_status ptlaunch_mics_reduce_gradients(ptlaunch_context* context, const void* whole,
                                               void* shard, size_t shard_count, ptlaunch_type type,
                                               int average) {
  return Catch([&] {
    context->NeedCommunicators().ReduceGradients(
        whole, shard, shard_count, static_cast<ncclDataType_t>(type),
        average != 0 ? ncclAvg : ncclSum, context->NewDeadline());
  });
}
// NOLINTEND(readability-identifier-naming)
