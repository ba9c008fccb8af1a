#include "launcher/coordinator/timekeeper.h"

#include <gtest/gtest.h>

namespace ptlaunch::coordinator {
namespace {

v1::AgentState Report(int base_rank, int64_t last_step, v1::Numbering numbering = v1::BY_SCRIPT) {
  v1::AgentState state;
  state.mutable_ticket()->set_base_rank(base_rank);
  state.mutable_steps()->set_numbering(numbering);
  state.mutable_steps()->set_last_step(last_step);
  state.mutable_steps()->set_last_age_ms(100);
  state.mutable_steps()->set_redoing_ms(base_rank + 1);
  return state;
}

v1::StepSpan StepsAt(const Timekeeper& keeper, int64_t time) {
  return keeper.SightingAt(time).steps.value_or(v1::StepSpan());
}

TEST(Timekeeper, SurvivorsSupplyTheStepsThatALostLeaderNeverReported) {
  Timekeeper keeper;
  keeper.TakeReport(1000, Report(8, 10));
  keeper.TakeReport(1000, Report(0, 10));
  keeper.TakeReport(4000, Report(8, 40));
  // This report took long to arrive, and must not move the step.
  keeper.TakeReport(5000, Report(16, 40));
  EXPECT_EQ(StepsAt(keeper, 6000).last_step(), 40);
  EXPECT_EQ(StepsAt(keeper, 6000).last_age_ms(), 2100);
  EXPECT_EQ(StepsAt(keeper, 6000).redoing_ms(), 1);
}

TEST(Timekeeper, TheStageOfAPipelineThatHasNumbersLeads) {
  Timekeeper keeper;
  keeper.TakeReport(1000, Report(0, 900, v1::UNNUMBERED));
  keeper.TakeReport(1000, Report(8, 10));
  keeper.TakeReport(2000, Report(0, 901, v1::UNNUMBERED));
  EXPECT_EQ(StepsAt(keeper, 2000).last_step(), 10);
  EXPECT_EQ(StepsAt(keeper, 2000).numbering(), v1::BY_SCRIPT);
}

}  // namespace
}  // namespace ptlaunch::coordinator
