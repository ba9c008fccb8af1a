#include "launcher/coordinator/stragglers.h"

#include <functional>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

using ::testing::IsEmpty;

class StragglersTest : public testing::Test {
 protected:
  // In each of 40 steps, the ranks reach one collective of the group. `delay` is in milliseconds.
  void Run(const std::string& key, const std::vector<int>& ranks,
           const std::function<int(int rank, int step)>& delay) {
    for (const int rank : ranks) {
      v1::Arrivals arrivals;
      arrivals.set_rank(rank);
      arrivals.set_time(100 + rank);
      v1::GroupArrivals& group = *arrivals.add_groups();
      group.set_key(key);
      group.set_size(static_cast<int>(ranks.size()));
      for (int step = 0; step < 40; ++step) {
        group.add_numbers(step);
        group.add_steps(step);
        group.add_offsets(int64_t{1000} * (((step - 100 - rank) * 1000) + delay(rank, step)));
      }
      stragglers.Add({}, arrivals);
    }
  }

  Stragglers stragglers;
};

TEST_F(StragglersTest, ARankThatWaitedForTheStragglerIsNotOne) {
  const auto late = [](const std::vector<int>& ranks) {
    return [ranks](int rank, int) { return std::ranges::contains(ranks, rank) ? 30 : 0; };
  };
  for (const char* layer : {"a", "b", "c"})
    Run(layer, {2, 3}, [](int rank, int) { return rank == 3 ? 10 : 0; });
  Run("even", {0, 2, 4, 6}, late({2}));
  Run("odd", {1, 3, 5, 7}, late({3}));
  const std::vector<v1::Straggler> found = stragglers.Find(1);
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].rank(), 3);
  EXPECT_DOUBLE_EQ(found[0].lag(), 0.03);
  EXPECT_THAT(stragglers.Find(10), IsEmpty()) << "30 ms are nothing beside a step of 10 s";
}

TEST_F(StragglersTest, UnevenWorkThatMovesFromRankToRankIsNoStraggling) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  Run("dp", {0, 1, 2, 3}, [&](int, int) { return static_cast<int>(random() % 200); });
  Run("pair", {4, 5}, [](int rank, int step) { return rank == 4 && step % 3 != 0 ? 100 : 0; });
  EXPECT_THAT(stragglers.Find(1), IsEmpty());
}

TEST_F(StragglersTest, NorIsHalfOfAGroupThatHasOtherWork) {
  Run("stages", {0, 1, 2, 3}, [](int rank, int) { return rank < 2 ? 100 : 0; });
  EXPECT_THAT(stragglers.Find(1), IsEmpty());
}

}  // namespace
}  // namespace ptlaunch::coordinator
