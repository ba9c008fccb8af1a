#include "agent/core/step_tally.h"

#include <gtest/gtest.h>

#include <cmath>

namespace ptlaunch::agent {
namespace {

// Earlier generations have reached step 30, and this one made step 21 at 10 s.
StepTally Resumed() {
  v1::Ticket ticket;
  ticket.mutable_timesheet()->set_best_step(30);
  ticket.mutable_timesheet()->set_numbering(v1::BY_SCRIPT);
  return {absl::Seconds(8), ticket};
}

Stepped Beat(int64_t number, double time, double saved = 0) {
  Stepped stepped{.is_heartbeat = true};
  stepped.step.set_first_step(21);
  stepped.step.set_first_time(10);
  stepped.step.set_count(7);
  stepped.step.set_step(number);
  stepped.step.set_time(time);
  stepped.step.set_saved(saved);
  return stepped;
}

v1::StepSpan SpanOf(const StepTally& tally) {
  return tally.SpanAt(absl::Seconds(100)).value_or(v1::StepSpan());
}

TEST(StepTally, TheBestStepIsFoundBetweenTwoReadingsAndSavesAreLeftOut) {
  StepTally tally = Resumed();
  tally.Take(Beat(29, 18));
  EXPECT_EQ(SpanOf(tally).redoing_ms(), 8000);
  tally.Take(Beat(33, 27, /*saved=*/5));
  tally.Take(Beat(90, 99, /*saved=*/5));
  EXPECT_EQ(SpanOf(tally).redoing_ms(), 9000);
  EXPECT_EQ(SpanOf(tally).saving_ms(), 5000);
  EXPECT_EQ(tally.TimeToFirstStep(), absl::Seconds(2));
}

TEST(StepTally, NumbersThatStartAnewInEachEpochAreOfNoUse) {
  StepTally tally = Resumed();
  tally.Take(Beat(25, 14));
  tally.Take(Beat(2, 20));
  EXPECT_EQ(SpanOf(tally).numbering(), v1::UNNUMBERED);
  EXPECT_EQ(SpanOf(tally).redoing_ms(), 0);
  EXPECT_EQ(SpanOf(tally).last_step(), 7);
}

TEST(StepTally, HeartbeatsThatGoOnDuringAHangAreNoSteps) {
  StepTally tally = Resumed();
  tally.Take(Beat(25, 14));
  tally.Take(Beat(25, 90));
  EXPECT_EQ(SpanOf(tally).last_age_ms(), 86000);
}

TEST(StepTally, RareHeartbeatsGiveWayToAnOptimizerThatHasBeenRestored) {
  for (const int64_t number : {95, 16}) {
    StepTally tally = Resumed();
    tally.Take(Beat(50, 14));
    Stepped optimizer = Beat(number, 20);
    optimizer.is_heartbeat = false;
    optimizer.step.set_first_step(1);
    optimizer.step.set_count(16);
    tally.Take(optimizer);
    EXPECT_EQ(SpanOf(tally).last_step(), number == 95 ? 95 : 50);
  }
}

TEST(StepTally, AWorkersNonsenseGivesNoNegativeTime) {
  StepTally tally = Resumed();
  tally.Take(Beat(INT64_MAX, NAN, INFINITY));
  EXPECT_EQ(SpanOf(tally).redoing_ms(), 0);
  EXPECT_EQ(SpanOf(tally).saving_ms(), 0);
}

}  // namespace
}  // namespace ptlaunch::agent
