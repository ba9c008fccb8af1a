// The C++17 face of c_api.h, which documents each function. Failures throw ptlaunch::Error.
//
//   auto ctx = ptlaunch::Context::Init();           // selects this rank's GPU
//   ncclComm_t comm = ctx.group("tp").nccl_comm();  // made on first use
#ifndef PTLAUNCH_CONTEXT_H_
#define PTLAUNCH_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "ptlaunch/c_api.h"

#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include <nccl.h>
#define PTLAUNCH_HAS_NCCL_HEADER 1
#endif

namespace ptlaunch {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

inline void Check(ptlaunch_status status) {
  if (status != 0) throw Error(ptlaunch_last_error());
}

// For half precision, use the overloads that take a ptlaunch_type.
constexpr ptlaunch_type TypeOf(const int32_t*) { return PTLAUNCH_INT32; }
constexpr ptlaunch_type TypeOf(const int64_t*) { return PTLAUNCH_INT64; }
constexpr ptlaunch_type TypeOf(const float*) { return PTLAUNCH_FLOAT32; }
constexpr ptlaunch_type TypeOf(const double*) { return PTLAUNCH_FLOAT64; }

struct Free {
  void operator()(void* memory) const { ptlaunch_free(context.get(), memory); }
  std::shared_ptr<ptlaunch_context> context;
};

}  // namespace detail

template <typename T>
using DeviceMemory = std::unique_ptr<T, detail::Free>;

// A view, valid for as long as its context.
class Group {
 public:
  explicit Group(ptlaunch_group* handle) : handle_(handle) {}

  std::string name() const { return ptlaunch_group_name(handle_); }
  int rank() const { return ptlaunch_group_rank(handle_); }
  int size() const { return ptlaunch_group_size(handle_); }
  int member(int place) const { return ptlaunch_group_member(handle_, place); }
  int next_rank() const { return member(rank() + 1); }
  int prev_rank() const { return member(rank() - 1); }
  bool is_first() const { return rank() == 0; }
  bool is_last() const { return rank() == size() - 1; }
  std::vector<int> ranks() const {
    std::vector<int> members(size());
    for (int place = 0; place < size(); ++place) members[place] = member(place);
    return members;
  }

  void Barrier() const { detail::Check(ptlaunch_barrier(handle_)); }

  template <typename T>
  T HostBroadcast(T value, int root = 0) const {
    static_assert(std::is_trivially_copyable_v<T>);
    detail::Check(ptlaunch_host_broadcast(handle_, &value, sizeof(T), root));
    return value;
  }

  template <typename T>
  std::vector<T> HostAllGather(const T& own) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(size());
    detail::Check(ptlaunch_host_all_gather(handle_, &own, all.data(), sizeof(T)));
    return all;
  }

#ifdef PTLAUNCH_HAS_NCCL_HEADER
  ncclUniqueId NcclUniqueId() const {
    ncclUniqueId id{};
    detail::Check(ptlaunch_nccl_unique_id(handle_, id.internal));
    return id;
  }
#endif

  ncclComm* nccl_comm() const {
    ncclComm* comm = nullptr;
    detail::Check(ptlaunch_nccl_comm(handle_, &comm));
    return comm;
  }

  void AllReduce(void* data, size_t count, ptlaunch_type type) const {
    detail::Check(ptlaunch_all_reduce(handle_, data, count, type));
  }
  template <typename T>
  void AllReduce(T* data, size_t count) const {
    AllReduce(data, count, detail::TypeOf(data));
  }

  // (rows, columns) becomes (rows, size() x columns).
  template <typename T>
  void AllGather(const T* own, T* all, size_t rows, size_t columns) const {
    detail::Check(ptlaunch_all_gather(handle_, own, all, rows, columns * sizeof(T)));
  }

  ptlaunch_group* handle() const { return handle_; }

 private:
  ptlaunch_group* handle_;
};

// Copies share one context, which ends with the last of them and of its DeviceMemory.
class Context {
 public:
  // As in Init({"tp=2", "timeout=60"}).
  static Context Init(std::initializer_list<std::string> options) {
    return Init(std::vector<std::string>(options));
  }
  static Context Init(const std::vector<std::string>& options = {}) {
    std::vector<const char*> pointers(options.size() + 1);
    for (size_t i = 0; i < options.size(); ++i) pointers[i] = options[i].c_str();
    ptlaunch_context* context = nullptr;
    detail::Check(ptlaunch_init(pointers.data(), &context));
    return Context(context);
  }

  int rank() const { return ptlaunch_rank(handle()); }
  int world_size() const { return ptlaunch_world_size(handle()); }
  int local_rank() const { return ptlaunch_local_rank(handle()); }
  int host_nproc() const { return ptlaunch_host_nproc(handle()); }
  int host_rank() const { return ptlaunch_host_rank(handle()); }
  int generation() const { return ptlaunch_generation(handle()); }
  int64_t data_seed() const { return ptlaunch_data_seed(handle()); }
  int64_t tensor_seed() const { return ptlaunch_tensor_seed(handle()); }
  bool is_first_stage(int virtual_stage = -1) const {
    return ptlaunch_is_first_stage(handle(), virtual_stage) != 0;
  }
  bool is_last_stage(int virtual_stage = -1) const {
    return ptlaunch_is_last_stage(handle(), virtual_stage) != 0;
  }

  void Heartbeat() const { ptlaunch_heartbeat(handle()); }
  void ReplaceNode(const std::string& reason) const {
    ptlaunch_replace_node(handle(), reason.c_str());
  }

  void SaveCheckpoint(int64_t step, const void* data, size_t size) const {
    detail::Check(ptlaunch_checkpoint_save(handle(), step, data, size));
  }
  // Returns the step, or -1 if there is no checkpoint. `size` is how many bytes were saved.
  int64_t RestoreCheckpoint(void* data, size_t capacity, size_t& size) const {
    int64_t step = -1;
    detail::Check(ptlaunch_checkpoint_restore(handle(), data, capacity, &size, &step));
    return step;
  }
  void AwaitCheckpoint() const { detail::Check(ptlaunch_checkpoint_wait(handle())); }

  Group group(const std::string& name) const {
    ptlaunch_group* found = nullptr;
    detail::Check(ptlaunch_find_group(handle(), name.c_str(), &found));
    return Group(found);
  }
  std::vector<Group> groups() const {
    std::vector<Group> all;
    while (ptlaunch_group* next = ptlaunch_group_at(handle(), static_cast<int>(all.size())))
      all.emplace_back(next);
    return all;
  }

  int device() const { return ptlaunch_device(handle()); }
  std::string device_name() const { return ptlaunch_device_name(handle()); }
  size_t memory_budget() const { return ptlaunch_memory_budget(handle()); }
  CUstream_st* stream() const {
    CUstream_st* found = nullptr;
    detail::Check(ptlaunch_stream(handle(), &found));
    return found;
  }

  template <typename T>
  DeviceMemory<T> Allocate(size_t count) const {
    void* memory = nullptr;
    detail::Check(ptlaunch_allocate(
        handle(), count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T), &memory));
    return DeviceMemory<T>(static_cast<T*>(memory), {handle_});
  }
  template <typename T>
  void Copy(T* to, const T* from, size_t count) const {
    detail::Check(ptlaunch_copy(handle(), to, from, count * sizeof(T)));
  }
  void Synchronize() const { detail::Check(ptlaunch_synchronize(handle())); }
  void Abort() const { ptlaunch_abort(handle()); }

  template <typename T>
  void MicsAllGather(const T* shard, T* whole, size_t shard_count) const {
    detail::Check(ptlaunch_mics_all_gather(handle(), shard, whole, shard_count * sizeof(T)));
  }
  void MicsReduceGradients(const void* whole, void* shard, size_t shard_count, ptlaunch_type type,
                           bool average = true) const {
    detail::Check(
        ptlaunch_mics_reduce_gradients(handle(), whole, shard, shard_count, type, average ? 1 : 0));
  }
  template <typename T>
  void MicsReduceGradients(const T* whole, T* shard, size_t shard_count,
                           bool average = true) const {
    MicsReduceGradients(whole, shard, shard_count, detail::TypeOf(whole), average);
  }

  ptlaunch_context* handle() const { return handle_.get(); }

 private:
  explicit Context(ptlaunch_context* context) : handle_(context, ptlaunch_destroy) {}

  std::shared_ptr<ptlaunch_context> handle_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_CONTEXT_H_
