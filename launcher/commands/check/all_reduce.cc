#include "launcher/commands/check/all_reduce.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <format>
#include <map>
#include <vector>

namespace ptlaunch::check {
namespace {

using enum Findings::Level;

// A timing moves at least this much. Smaller transfers measure latency, and hide a slow network.
constexpr size_t kBytes = 256 << 20;
// The host fills and verifies the GPU's buffer in pieces of this many numbers.
constexpr size_t kPiece = 4 << 20;
constexpr size_t kPieceBytes = kPiece * sizeof(int32_t);
// A timing that is shorter than this is repeated with more rounds, up to kMostRounds.
constexpr double kLeastSeconds = 0.25;
constexpr double kMostRounds = 500;
// A group is slow below this share of the bandwidth of the median group of its kind.
constexpr double kSlow = 0.5;

class Trial {
 public:
  // The buffer holds kBytes, unless CUDA_MEMORY_FRACTION allows some rank less.
  Trial(const Context& context, const Group& group) : context_(context), group_(group) {
    const size_t budget =
        std::ranges::min(context.group("world").HostAllGather(context.memory_budget()));
    count_ = std::clamp<size_t>(budget / kPieceBytes, 1, kBytes / kPieceBytes) * kPiece;
  }

  void Allocate() { buffer_ = context_.Allocate<int32_t>(count_); }

  // This also warms up, since NCCL connects in its first call of each size.
  bool SumsAreRight() const {
    constexpr size_t kPeriod = 101;
    const auto term = [](int rank, size_t i) { return static_cast<int32_t>((rank + i) % kPeriod); };
    std::array<int32_t, kPeriod> sums{};
    for (const int rank : group_.ranks()) {
      for (size_t i = 0; i < kPeriod; ++i) sums[i] += term(rank, i);
    }
    std::vector<int32_t> piece(kPiece);
    for (size_t i = 0; i < kPiece; ++i) piece[i] = term(context_.rank(), i);
    // A large call may use NVLink SHARP, for which NCCL logs no transport. A small call logs one.
    group_.AllReduce(buffer_.get(), 1);
    for (size_t at = 0; at < count_; at += kPiece)
      context_.Copy(buffer_.get() + at, piece.data(), kPiece);
    group_.AllReduce(buffer_.get(), count_);
    for (size_t at = 0; at < count_; at += kPiece) {
      context_.Copy(piece.data(), buffer_.get() + at, kPiece);
      for (size_t i = 0; i < kPiece; ++i) {
        if (piece[i] != sums[i % kPeriod]) return false;
      }
    }
    return true;
  }

  // In GB/s, as NCCL's own tests define the bus bandwidth.
  double Bandwidth() const {
    const double bytes = static_cast<double>(count_) * sizeof(int32_t);
    double rounds = std::ceil(kBytes / bytes);
    // All members must run equally many rounds, so the first member's clock decides.
    double seconds = group_.HostBroadcast(Time(static_cast<int>(rounds)));
    if (seconds < kLeastSeconds) {
      rounds = std::min(std::ceil(rounds * kLeastSeconds / seconds), kMostRounds);
      seconds = Time(static_cast<int>(rounds));
    }
    return 2.0 * (group_.size() - 1) / group_.size() * rounds * bytes / seconds / 1e9;
  }

 private:
  double Time(int rounds) const {
    // No member leaves this all-reduce before all have entered it, so the clocks start together.
    group_.AllReduce(buffer_.get(), 1);
    context_.Synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; ++round) group_.AllReduce(buffer_.get(), count_);
    context_.Synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  const Context& context_;
  const Group& group_;
  size_t count_ = 0;
  DeviceMemory<int32_t> buffer_;
};

void CompareGroups(const Group& group, double own_bandwidth, std::string_view topic,
                   Findings& findings) {
  struct Result {
    int first_member;
    float bandwidth;
  };
  const std::vector<Result> all =
      findings.world().HostAllGather(Result{group.member(0), static_cast<float>(own_bandwidth)});
  std::map<int, std::vector<int>> members;
  for (int rank = 0; rank < std::ssize(all); ++rank)
    members[all[rank].first_member].push_back(rank);
  std::vector<float> bandwidths;
  bandwidths.reserve(members.size());
  for (const auto& [first, ranks] : members) bandwidths.push_back(all[first].bandwidth);
  std::ranges::sort(bandwidths);
  const float median = bandwidths[bandwidths.size() / 2];
  findings.Print(kOk, topic,
                 std::format("{} x {} ranks: IDs shared, sums right, {:.1f} GB/s", members.size(),
                             group.size(), median));
  for (const auto& [first, ranks] : members) {
    if (all[first].bandwidth >= kSlow * median) continue;
    findings.Print(
        kWarning, topic,
        std::format("slow: {:.1f} GB/s [{}]", all[first].bandwidth, findings.NameHosts(ranks)));
  }
}

}  // namespace

// All ranks report after each step. So a rank that fails leaves no peer waiting in the next step,
// and all groups are timed at the same moment.
void CheckAllReduce(const Context& context, const Group& group, std::string_view topic,
                    Findings& findings) {
  const auto fails = [&](const std::function<void()>& step) {
    return findings.Collect(kFailed, topic, ErrorOf(step));
  };
  Trial trial(context, group);
  if (fails([&] { trial.Allocate(); })) return;
  if (group.size() == 1) return findings.Print(kNotTested, "all-reduce", "there is only one rank");
  if (fails([&] {
        if (!trial.SumsAreRight()) throw Error("an all-reduce gave a wrong sum");
      }))
    return;
  double bandwidth = 0;
  if (!fails([&] { bandwidth = trial.Bandwidth(); }))
    CompareGroups(group, bandwidth, topic, findings);
}

}  // namespace ptlaunch::check
