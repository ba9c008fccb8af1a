// The cost of one rank's view, from the spec on, in a small world and in a large one.
#include <benchmark/benchmark.h>

#include <cstdio>
#include <vector>

#include "lib/topology/layout.h"

namespace ptlaunch::topology {
namespace {

void RankView(benchmark::State& state) {
  const auto world_size = static_cast<int>(state.range(0));
  const Spec spec{.tp = 8,
                  .pp = 4,
                  .cp = 2,
                  .ep = 4,
                  .tp_mode = "3d",
                  .mics_shard_size = 8,
                  .mics_hierarchical = true};
  int rank = 0;
  for ([[maybe_unused]] auto iteration : state) {
    rank = (rank + 7919) % world_size;
    const Layout layout = Layout::Create(spec, world_size, 2).value();
    int64_t sum = layout.TensorSeed(rank) + static_cast<int>(layout.IsLastStage(rank));
    for (const Group& group : layout.groups()) {
      sum += group.size() + group.RankIn(rank) + group.Next(rank) + group.Previous(rank);
    }
    benchmark::DoNotOptimize(sum);
  }
}
BENCHMARK(RankView)
    ->Arg(1 << 10)
    ->Arg(1 << 20)
    ->Repetitions(9)
    ->MinTime(0.2)
    ->ReportAggregatesOnly();

class MedianReporter : public benchmark::ConsoleReporter {
 public:
  MedianReporter() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.aggregate_name != "median") continue;
      ConsoleReporter::ReportRuns({run});
      medians_.push_back(run.GetAdjustedCPUTime());
    }
  }

  void Finalize() override {
    if (medians_.size() == 2)
      std::printf("1,048,576 ranks / 1,024 ranks: %.2f\n", medians_[1] / medians_[0]);
  }

 private:
  std::vector<double> medians_;
};

}  // namespace
}  // namespace ptlaunch::topology

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  ptlaunch::topology::MedianReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
}
