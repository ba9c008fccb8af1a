// Uses the C++ API as the scenario in its first argument says. Further arguments are options.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <functional>
#include <map>
#include <print>
#include <source_location>
#include <thread>

#include "ptlaunch/context.h"

namespace {

using ptlaunch::Context;
using ptlaunch::Group;
using Values = std::vector<float>;

constexpr size_t kLarge = 16 << 20;

void Expect(bool condition, std::source_location where = std::source_location::current()) {
  if (!condition) throw ptlaunch::Error(std::format("wrong result on line {}", where.line()));
}

Values Of(int rank, size_t count) {
  Values values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>((100 * rank) + static_cast<int>(i));
  return values;
}

Values SumOver(const Group& group, size_t count) {
  Values sum(count);
  for (const int rank : group.ranks())
    std::ranges::transform(sum, Of(rank, count), sum.begin(), std::plus());
  return sum;
}

// Calls `collective` with this rank's values on the device, and returns what it wrote.
Values OnDevice(const Context& ctx, size_t in_count, size_t out_count,
                const std::function<float*(float*, float*)>& collective) {
  const auto in = ctx.Allocate<float>(in_count);
  const auto out = ctx.Allocate<float>(out_count);
  ctx.Copy(in.get(), Of(ctx.rank(), in_count).data(), in_count);
  Values result(out_count);
  ctx.Copy(result.data(), collective(in.get(), out.get()), out_count);
  return result;
}

void Host(const Context& ctx) {
  for (const Group& group : ctx.groups()) {
    group.Barrier();
    Expect(group.HostAllGather(ctx.rank()) == group.ranks());
    Expect(group.HostBroadcast(ctx.rank(), group.size() - 1) == group.ranks().back());
  }
  std::vector<char> large(1 << 20, static_cast<char>(ctx.rank() + 1));
  Expect(ptlaunch_host_broadcast(ctx.group("world").handle(), large.data(), large.size(), 0) == 0);
  Expect(large == std::vector<char>(1 << 20, 1));
}

void Collectives(const Context& ctx) {
  for (const Group& group : ctx.groups()) {
    Expect(OnDevice(ctx, 5, 5, [&](float* in, float*) {
             group.AllReduce(in, 5);
             return in;
           }) == SumOver(group, 5));
    Values joined;
    for (int row = 0; row < 2; ++row) {
      for (const int rank : group.ranks()) {
        for (int column = 0; column < 3; ++column)
          joined.push_back(Of(rank, 6)[(3 * row) + column]);
      }
    }
    Expect(OnDevice(ctx, 6, joined.size(), [&](float* in, float* out) {
             group.AllGather(in, out, 2, 3);
             return out;
           }) == joined);
  }

  const Group shards = ctx.group("mics_shard");
  Values whole;
  for (const int rank : shards.ranks()) std::ranges::copy(Of(rank, 3), std::back_inserter(whole));
  Expect(OnDevice(ctx, 3, whole.size(), [&](float* in, float* out) {
           ctx.MicsAllGather(in, out, 3);
           return out;
         }) == whole);
  for (const bool average : {false, true}) {
    const Values own = OnDevice(ctx, whole.size(), 3, [&](float* in, float* out) {
      ctx.MicsReduceGradients(in, out, 3, average);
      return out;
    });
    const Values sum = SumOver(ctx.group("dp"), whole.size());
    const auto divisor = static_cast<float>(average ? ctx.group("dp").size() : 1);
    for (int i = 0; i < 3; ++i) Expect(own[i] == sum[(3 * shards.rank()) + i] / divisor);
  }
}

// Rank 1 joins the communicator, and then never calls the collective.
void Deserted(const Context& ctx) {
  const Group world = ctx.group("world");
  world.nccl_comm();
  if (ctx.rank() == 1) pause();
  OnDevice(ctx, 1, 1, [&](float* in, float*) {
    world.AllReduce(in, 1);
    return in;
  });
}

// All ranks finish one small all-reduce. Rank 1 then stalls, while the others go on with `next`.
void AfterAStall(const Context& ctx, const std::function<void(const Group&, float*)>& next) {
  const Group world = ctx.group("world");
  const auto data = ctx.Allocate<float>(kLarge);
  world.AllReduce(data.get(), 1);
  ctx.Synchronize();
  world.Barrier();
  if (ctx.rank() == 1) pause();
  next(world, data.get());
  ctx.Synchronize();
}

// The small all-reduce sticks on the GPU. The large one needs another algorithm, so its call blocks
// while NCCL connects.
void SmallThenLarge(const Group& world, float* data) {
  world.AllReduce(data, 1);
  world.AllReduce(data, kLarge);
}

std::jthread AbortSoon(const Context& ctx) {
  return std::jthread([&ctx] {
    sleep(1);
    ctx.Abort();
    std::println(stderr, "Abort returned");
  });
}

void AbortWhileStalled(const Context& ctx) {
  AfterAStall(ctx, [&](const Group& world, float* data) {
    const std::jthread other = AbortSoon(ctx);
    SmallThenLarge(world, data);
    ctx.Synchronize();
  });
}

// With a second communicator's kernel queued behind the stuck one, NCCL's own abort never returns.
void StallTwoGroups(const Context& ctx) {
  const auto other = ctx.Allocate<float>(1);
  ctx.group("dp").AllReduce(other.get(), 1);
  AfterAStall(ctx, [&](const Group& world, float* data) {
    world.AllReduce(data, 1);
    ctx.group("dp").AllReduce(other.get(), 1);
    world.AllReduce(data, kLarge);
  });
}

// Rank 1 never asks for the communicator's ID.
void AbortWhileAlone(const Context& ctx) {
  if (ctx.rank() == 1) pause();
  const std::jthread other = AbortSoon(ctx);
  ctx.group("world").nccl_comm();
}

// The call's first communicator takes 2 s to make, and a member of its second one never comes.
void LateThenAbsent(const Context& ctx) {
  const auto data = ctx.Allocate<float>(2);
  if (ctx.rank() > 1) pause();
  if (ctx.rank() == 1) sleep(2);
  ctx.MicsReduceGradients(data.get(), data.get(), 1);
}

void FillTheQueue(const Group& world, float* data) {
  for (int i = 0; i < 100'000; ++i) world.AllReduce(data, 1);
}

// Rank 1 exits with success after the first all-reduce, so only NCCL can notice.
void Left(const Context& ctx) {
  const auto data = ctx.Allocate<float>(1);
  for (int i = 0; i < (ctx.rank() == 1 ? 1 : 2); ++i) ctx.group("world").AllReduce(data.get(), 1);
  ctx.Synchronize();
}

std::map<std::string, std::function<void(const Context&)>> Scenarios() {
  return {
      {"host", Host},
      {"collectives", Collectives},
      {"deserted", Deserted},
      {"stalled", std::bind_back(AfterAStall, SmallThenLarge)},
      {"stalled-abort", AbortWhileStalled},
      {"stalled-twice", StallTwoGroups},
      {"stalled-queue", std::bind_back(AfterAStall, FillTheQueue)},
      {"alone-abort", AbortWhileAlone},
      {"late", LateThenAbsent},
      {"left", Left},
      {"aborted",
       [](const Context& ctx) {
         ctx.group("world").nccl_comm();
         if (ctx.rank() == 1) pause();
         const std::jthread other([&ctx] { ctx.Abort(); });
         OnDevice(ctx, 1, 1, [&](float* in, float*) {
           ctx.group("world").AllReduce(in, 1);
           return in;
         });
       }},
      {"stuck",
       [](const Context& ctx) {
         ctx.group("world").nccl_comm();
         ctx.Synchronize();
       }},
      {"id", [](const Context& ctx) { ctx.group("world").NcclUniqueId(); }},
      {"communicator", [](const Context& ctx) { ctx.group("world").nccl_comm(); }},
      {"budget",
       [](const Context& ctx) {
         for (int i = 0; i < 3; ++i) ctx.Allocate<char>(ctx.memory_budget());
         const auto all = ctx.Allocate<char>(ctx.memory_budget());
         ctx.Allocate<char>(1);
       }},
      {"checkpoints",
       [](const Context& ctx) {
         Values values(1000);
         size_t size = 0;
         const int64_t done =
             ctx.RestoreCheckpoint(values.data(), values.size() * sizeof(float), size);
         std::println("rank {} has step {} of {} bytes", ctx.rank(), done, size);
         std::fflush(stdout);
         const auto at = [&](int64_t step) {
           return Of(ctx.rank() + static_cast<int>(10 * step), values.size());
         };
         Expect(done < 0 || values == at(done));
         for (int64_t step = done + 1; step <= done + 3; ++step)
           ctx.SaveCheckpoint(step, at(step).data(), values.size() * sizeof(float));
         ctx.AwaitCheckpoint();
         ctx.group("world").Barrier();
         Expect(done >= 0 || std::getenv("FAIL_FIRST") == nullptr);
       }},
      {"barriers",
       [](const Context& ctx) {
         std::println(stderr, "meeting");
         const Group world = ctx.group("world");
         for (int round = 0; world.HostBroadcast(access("enough", F_OK)) != 0; ++round) {
           Expect(world.HostAllGather(round) == std::vector(world.size(), round));
         }
       }},
  };
}

}  // namespace

int main(int argc, char** argv) try {
  const auto ctx = Context::Init(std::vector<std::string>(argv + 2, argv + argc));
  Scenarios().at(argv[1])(ctx);
  std::println("rank {} passed on device {}", ctx.rank(), ctx.device());
  return 0;
} catch (const ptlaunch::Error& error) {
  std::println(stderr, "{}", error.what());
  return 1;
}
