#include "launcher/status/views.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace ptlaunch::control {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Metrics, OnlyTheLatestRunOfAJobIdIsShown) {
  std::vector<v1::JobStatus> runs(2);
  for (v1::JobStatus& run : runs) run.mutable_settings()->set_job_id("job");
  runs[0].set_generation(7);
  runs[1].set_generation(1);
  const std::string metrics = RenderMetrics(runs);
  EXPECT_THAT(metrics, HasSubstr("ptlaunch_generation{job_id=\"job\"} 1\n"));
  EXPECT_THAT(metrics, Not(HasSubstr("ptlaunch_generation{job_id=\"job\"} 7\n")));
}

}  // namespace
}  // namespace ptlaunch::control
