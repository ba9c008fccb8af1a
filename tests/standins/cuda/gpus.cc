#include "tests/standins/cuda/gpus.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <sstream>
#include <string>

#include "tests/standins/machine.h"

namespace standin {
namespace {

std::vector<int> ReadVisible() {
  std::vector<int> all(GpuCount());
  std::iota(all.begin(), all.end(), 0);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return all;
  std::vector<int> visible;
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto named = std::ranges::find_if(
        all, [&](int gpu) { return entry == std::to_string(gpu) || entry == Uuid(gpu); });
    if (named == all.end()) break;
    visible.push_back(*named);
  }
  return visible;
}

}  // namespace

Gpus& Gpus::Get() {
  static Gpus& gpus = *new Gpus;  // PyTorch calls CUDA from its own static destructors.
  return gpus;
}

Gpus::State Gpus::Start() {
  const std::scoped_lock lock(mutex_);
  if (starter_ == 0) {
    starter_ = getpid();
    visible_ = ReadVisible();
  }
  return state();
}

Gpus::State Gpus::state() {
  const std::scoped_lock lock(mutex_);
  if (starter_ == 0) return State::kNotStarted;
  if (starter_ != getpid()) return State::kForked;
  if (Setting("STANDIN_FAULT") == "cuda") return State::kBroken;
  return visible_.empty() ? State::kNoneVisible : State::kStarted;
}

int& Gpus::Current() {
  thread_local int ordinal = -1;
  return ordinal;
}

Stream* Gpus::NewStream() {
  const std::scoped_lock lock(mutex_);
  Stream* stream = streams_.emplace_back(new Stream);
  if (Setting("STANDIN_FAULT") == "stream") {
    stream->Queue([] {
      for (;;) pause();
    });
  }
  return stream;
}

Stream& Gpus::Find(void* handle) {
  constexpr uintptr_t kLastDefault = 2;  // cudaStreamLegacy is 1, and cudaStreamPerThread is 2.
  if (reinterpret_cast<uintptr_t>(handle) > kLastDefault) return *static_cast<Stream*>(handle);
  const std::scoped_lock lock(mutex_);
  Stream*& stream = default_streams_[std::max(Current(), 0)];
  if (stream == nullptr) stream = NewStream();
  return *stream;
}

void Gpus::Synchronize() {
  std::vector<Stream::Mark> ends;
  {
    const std::scoped_lock lock(mutex_);
    for (Stream* stream : streams_) ends.push_back(stream->End());
  }
  for (const Stream::Mark& end : ends) end.Wait();
}

void* Gpus::Allocate(size_t size, Memory kind) {
  if (size > kGpuMemory) return nullptr;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  const std::scoped_lock lock(mutex_);
  allocations_[static_cast<char*>(address)] = {size, kind};
  return address;
}

void Gpus::Free(void* address) {
  if (address == nullptr) return;
  Synchronize();
  const std::scoped_lock lock(mutex_);
  if (const auto allocation = allocations_.extract(static_cast<char*>(address)))
    munmap(address, allocation.mapped().size);
}

void Gpus::Pin(void* address, size_t size) {
  const std::scoped_lock lock(mutex_);
  allocations_[static_cast<char*>(address)] = {size, Memory::kPinned};
}

void Gpus::Unpin(void* address) {
  const std::scoped_lock lock(mutex_);
  allocations_.erase(static_cast<char*>(address));
}

Gpus::Memory Gpus::KindOf(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(byte);
  if (after == allocations_.begin()) return Memory::kPageable;
  const auto& [start, allocation] = *std::prev(after);
  return byte < start + allocation.size ? allocation.kind : Memory::kPageable;
}

void Gpus::Copy(void* to, const void* from, size_t size, Stream& stream) {
  if (KindOf(to) == Memory::kPageable) stream.End().Wait();
  if (KindOf(from) == Memory::kPageable && !stream.End().Reached()) {
    return stream.Queue([to, staged = std::string(static_cast<const char*>(from), size)] {
      staged.copy(static_cast<char*>(to), staged.size());
    });
  }
  stream.Do([=] { std::memmove(to, from, size); });
}

}  // namespace standin
