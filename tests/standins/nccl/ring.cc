#include "tests/standins/nccl/ring.h"

#include <algorithm>
#include <functional>
#include <memory>

#include "tests/standins/machine.h"

namespace standin {
namespace {

// Calls `action` with a value of the C++ type that `type` names.
auto WithType(ncclDataType_t type, const auto& action) {
  if (type == ncclInt8) return action(int8_t{});
  if (type == ncclUint8) return action(uint8_t{});
  if (type == ncclInt32) return action(int32_t{});
  if (type == ncclUint32) return action(uint32_t{});
  if (type == ncclInt64) return action(int64_t{});
  if (type == ncclUint64) return action(uint64_t{});
  if (type == ncclFloat16) return action(_Float16{});
  if (type == ncclBfloat16) return action(__bf16{});
  if (type == ncclFloat32) return action(float{});
  if (type == ncclFloat64) return action(double{});
  throw Failure{ncclInvalidArgument, "the stand-in does not model this type"};
}

template <typename T>
std::span<T> As(std::span<char> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

void Combine(std::span<char> own, std::span<char> other, Reduction reduction) {
  WithType(reduction.type, [&]<typename T>(T) {
    const auto apply = [&](auto combine) {
      std::ranges::transform(As<T>(own), As<T>(other), As<T>(own).begin(), combine);
    };
    if (reduction.op == ncclProd) return apply(std::multiplies<T>());
    if (reduction.op == ncclMax) return apply([](T a, T b) { return std::max(a, b); });
    if (reduction.op == ncclMin) return apply([](T a, T b) { return std::min(a, b); });
    apply(std::plus<T>());
  });
}

}  // namespace

size_t SizeOf(ncclDataType_t type) {
  return WithType(type, [](auto value) { return sizeof(value); });
}

void Ring::ReduceScatter(std::span<char> data, Reduction reduction) const {
  const size_t element_size = SizeOf(reduction.type);
  const auto inbox =
      std::make_unique_for_overwrite<char[]>((data.size() / links_.size()) + element_size);
  for (int back = 1; back < links_.size(); ++back) {
    const std::span<char> growing = Part(data, element_size, back + 1);
    const std::span<char> received(inbox.get(), growing.size());
    Pass(Part(data, element_size, back), received);
    Combine(growing, received, reduction);
  }
  WithType(reduction.type, [&]<typename T>(T) {
    const std::span<T> result = As<T>(Part(data, element_size, 0));
    if (reduction.op == ncclAvg) {
      for (T& value : result) value /= static_cast<T>(links_.size());
    }
    if (Setting("STANDIN_FAULT") == "sums" && !result.empty()) result.back() += T{1};
  });
}

void Ring::AllGather(std::span<char> data, size_t element_size) const {
  for (int back = 0; back + 1 < links_.size(); ++back)
    Pass(Part(data, element_size, back), Part(data, element_size, back + 1));
}

void Ring::Broadcast(std::span<char> data, int root) const {
  if (links_.rank() != root) Pass({}, data);
  if (links_.ToNext(algorithm_).to != root) Pass(data, {});
}

std::span<char> Ring::Part(std::span<char> data, size_t element_size, int back) const {
  const size_t owner = (links_.rank() + links_.size() - back) % links_.size();
  const auto start = [&](size_t rank) {
    return data.size() / element_size * rank / links_.size() * element_size;
  };
  return data.subspan(start(owner), start(owner + 1) - start(owner));
}

void Ring::Pass(std::span<char> out, std::span<char> in) const {
  Move({Transfer::Send(links_[links_.ToNext(algorithm_)], out.data(), out.size()),
        Transfer::Receive(links_[links_.FromPrevious(algorithm_)], in.data(), in.size())},
       aborted_);
}

}  // namespace standin
