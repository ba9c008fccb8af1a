#include "lib/job/timesheet.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "absl/strings/str_cat.h"

namespace ptlaunch {
namespace {

std::string Parts(const v1::TimeSpent& spent) {
  std::string text;
  for (const TimePart& part : TimeParts()) {
    if (part.Of(spent) != 0)
      absl::StrAppend(&text, text.empty() ? "" : " ", part.name, "=", part.Of(spent));
  }
  return text;
}

// The generation starts at 1,000 and ends at 2,000. With steps, the first ends at 1,100 and the
// last at 1,600.
class Timesheet : public testing::Test {
 protected:
  Timesheet() {
    entry_.set_started_ms(1000);
    entry_.set_ended_ms(2000);
    steps_.set_first_age_ms(900);
    steps_.set_last_age_ms(400);
    steps_.set_last_step(50);
    steps_.set_numbering(v1::BY_SCRIPT);
  }

  void FailAt(int64_t time) {
    entry_.set_stopped_ms(time);
    entry_.mutable_cause();
  }
  // Returns the run's totals, which the next call starts from.
  std::string Account(const Sighting& sighting) {
    v1::Generation entry = entry_;
    AccountFor(ticket_, sighting, entry);
    *ticket_.mutable_timesheet() = entry.timesheet();
    return Parts(entry.timesheet().spent());
  }

  v1::Ticket ticket_;
  v1::Generation entry_;
  v1::StepSpan steps_;
};

TEST_F(Timesheet, AFailedGenerationHasEveryPart) {
  FailAt(1900);
  steps_.set_saving_ms(50);
  steps_.set_redoing_ms(200);
  EXPECT_EQ(Account({steps_, 2000}),
            "training=250 redoing=200 saving=50 starting=100 stalled=300 stopping=100");
}

TEST_F(Timesheet, ALateSaveComesOutOfThePartInWhichItHappened) {
  FailAt(1800);
  steps_.set_late_saving_ms(150);
  steps_.set_save_age_ms(250);
  EXPECT_EQ(Account({steps_, 2000}),
            "training=500 saving=150 starting=100 stalled=50 stopping=200");
  ticket_.Clear();
  steps_.set_save_age_ms(10);
  EXPECT_EQ(Account({steps_, 2000}),
            "training=500 saving=150 starting=100 stalled=200 stopping=50");
}

TEST_F(Timesheet, TheTimeSinceTheLastStepOfARunningGenerationIsUnknown) {
  entry_.clear_ended_ms();
  EXPECT_EQ(Account({steps_, 2000}), "training=500 starting=100 unknown=400");
}

TEST_F(Timesheet, TimeWithoutStepsBecomesStartUpOnceTheScriptShowsSteps) {
  FailAt(1900);
  EXPECT_EQ(Account({std::nullopt, 2000}), "stopping=100 unknown=900");
  EXPECT_EQ(GoodputOf(ticket_.timesheet()), std::nullopt);
  EXPECT_EQ(Account({steps_, 2000}), "training=500 starting=1000 stalled=300 stopping=200");
  EXPECT_EQ(GoodputOf(ticket_.timesheet()), 0.25);
}

TEST_F(Timesheet, AGenerationWhoseMembersWereAllLostStaysUnknown) {
  Account({std::nullopt, 2000, /*has_witness=*/false});
  EXPECT_EQ(Account({steps_, 2000}), "training=500 starting=100 stopping=400 unknown=1000");
  EXPECT_TRUE(ticket_.timesheet().may_hide_redoing());
}

TEST_F(Timesheet, TheBestStepOnlyRisesAndNeedsNumbersOfOneKind) {
  Account({steps_, 2000});
  steps_.set_last_step(40);
  Account({steps_, 2000});
  EXPECT_EQ(ticket_.timesheet().best_step(), 50);
  EXPECT_FALSE(ticket_.timesheet().may_hide_redoing());
  steps_.set_numbering(v1::BY_OPTIMIZER);
  Account({steps_, 2000});
  EXPECT_EQ(ticket_.timesheet().best_step(), 40);
  EXPECT_TRUE(ticket_.timesheet().may_hide_redoing());
}

TEST_F(Timesheet, ThePartsSumToTheWallTimeWhateverANodeReports) {
  std::mt19937_64 random(testing::UnitTest::GetInstance()->total_test_count());
  const auto any = [&random]() -> int64_t {
    return random() % 4 == 0 ? static_cast<int64_t>(random())
                             : static_cast<int64_t>(random() % 2200);
  };
  for (int round = 0; round < 20000; ++round) {
    v1::Generation entry = entry_;
    entry.set_stopped_ms(round % 3 == 0 ? 0 : any());
    for (const auto set : {&v1::StepSpan::set_first_age_ms, &v1::StepSpan::set_last_age_ms,
                           &v1::StepSpan::set_saving_ms, &v1::StepSpan::set_late_saving_ms,
                           &v1::StepSpan::set_save_age_ms, &v1::StepSpan::set_redoing_ms})
      (steps_.*set)(any());
    ticket_.mutable_timesheet()->mutable_spent()->set_training_ms(
        std::numeric_limits<int64_t>::max());
    AccountFor(ticket_, {steps_, 2000}, entry);
    ASSERT_EQ(WallOf(entry.spent()), 1000);
    ASSERT_FALSE(Parts(entry.spent()).contains('-')) << Parts(entry.spent());
    ASSERT_GT(WallOf(entry.timesheet().spent()), 0);
  }
}

}  // namespace
}  // namespace ptlaunch
