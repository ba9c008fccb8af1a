#include "launcher/coordinator/hub.h"

#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

constexpr uint64_t kOwnerKey = 7;

v1::ControlReply AskForStatus(bool liveness_only) {
  Config job;
  job.settings.set_job_id("job");
  job.settings.set_min_nodes(2);
  job.settings.set_max_nodes(2);
  Hub hub({.id = 1, .job = job, .owner_key = kOwnerKey});
  StateReceived joined;
  *joined.state.mutable_settings() = job.settings;
  joined.state.mutable_node()->set_agent_id(1);
  joined.state.mutable_node()->set_nproc(1);
  joined.state.mutable_node()->set_lease_ms(1000);
  hub.Handle(absl::ZeroDuration(), StreamOpened{joined.stream});
  hub.Handle(absl::ZeroDuration(), joined);
  Command command;
  command.request.set_action(v1::ControlRequest::STATUS);
  command.request.set_key(kOwnerKey);
  command.request.set_liveness_only(liveness_only);
  return std::get<Reply>(hub.Handle(absl::ZeroDuration(), command).at(0)).reply;
}

// A job's status grows with its nodes, and a health probe comes every few seconds.
TEST(HubTest, AHealthProbeIsAnsweredWithoutTheStatusOfAnyJob) {
  EXPECT_EQ(AskForStatus(/*liveness_only=*/false).jobs_size(), 1);
  const v1::ControlReply reply = AskForStatus(/*liveness_only=*/true);
  EXPECT_EQ(reply.error(), "");
  EXPECT_EQ(reply.jobs_size(), 0);
}

TEST(HubTest, AStreamThatOpenedJustBeforeAReopeningIsAnswered) {
  Hub hub({.id = 1, .job = Config()});
  hub.Handle(absl::ZeroDuration(), StreamOpened{});
  hub.Reopen({.id = 2, .job = Config()});
  EXPECT_FALSE(hub.Handle(absl::ZeroDuration(), StateReceived{}).empty());
}

}  // namespace
}  // namespace ptlaunch::coordinator
