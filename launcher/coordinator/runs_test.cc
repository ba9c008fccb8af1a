#include "launcher/coordinator/runs.h"

#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

using enum RunOrder;

v1::Ticket Ticket(uint64_t coordinator, int generation, int started, uint64_t run = 0,
                  int run_started = 0) {
  v1::Ticket ticket;
  ticket.set_coordinator_id(coordinator);
  ticket.set_generation(generation);
  ticket.set_started_ms(started);
  ticket.set_run_id(run);
  ticket.set_run_started_ms(run_started);
  return ticket;
}

TEST(Runs, TheRunIdDecidesWhateverTheClocksSay) {
  EXPECT_EQ(CompareRuns(Ticket(2, 5, 10, 7, 1), Ticket(1, 4, 90, 7, 1)), kSame);
  EXPECT_EQ(CompareRuns(Ticket(2, 5, 99, 7, 1), Ticket(1, 4, 90, 8, 2)), kEarlier);
  EXPECT_EQ(CompareRuns(Ticket(2, 1, 10, 7, 3), Ticket(1, 4, 90, 8, 2)), kLater);
}

TEST(Runs, TicketsOfTheFirstReleaseGoByTheirTimes) {
  EXPECT_EQ(CompareRuns(Ticket(2, 2, 10), Ticket(1, 1, 20)), kEarlier);
  EXPECT_EQ(CompareRuns(Ticket(2, 1, 20), Ticket(1, 2, 10)), kLater);
  EXPECT_EQ(CompareRuns(Ticket(2, 1, 10), Ticket(1, 2, 20, 7, 10)), kSame);
  EXPECT_EQ(CompareRuns(Ticket(2, 3, 30), Ticket(1, 2, 20)), kSame);
  EXPECT_EQ(CompareRuns(Ticket(1, 3, 10), Ticket(1, 2, 20)), kSame) << "its clock was set back";
}

}  // namespace
}  // namespace ptlaunch::coordinator
