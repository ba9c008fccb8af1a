#include "launcher/coordinator/replica_targets.h"

#include <deque>
#include <set>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace ptlaunch::coordinator {
namespace {

class Targets : public testing::Test {
 protected:
  const v1::Node* Add(int host, int switch_number = 0) {
    v1::Node& node = nodes_.emplace_back();
    node.set_agent_id(nodes_.size());
    node.set_hostname(absl::StrCat("host", host));
    node.set_switch_label(absl::StrCat(switch_number));
    return &node;
  }
  const v1::Node& Of(AgentId id) const { return nodes_[std::to_underlying(id) - 1]; }

 private:
  std::deque<v1::Node> nodes_;
};

TEST_F(Targets, LieOutsideTheSwitchAndShareTheLoad) {
  std::vector<const v1::Node*> members(12);
  for (int i = 0; i < 12; ++i) members[i] = Add(i, i % 3);
  std::multiset<AgentId> load;
  for (const auto& [id, targets] : ChooseTargets(members, {Add(99)}, 2)) {
    ASSERT_EQ(targets.size(), 2);
    for (const AgentId target : targets)
      EXPECT_NE(Of(target).switch_label(), Of(id).switch_label());
    load.insert(targets.begin(), targets.end());
  }
  for (const v1::Node* member : members) EXPECT_EQ(load.count(AgentId{member->agent_id()}), 2);
}

TEST_F(Targets, AreOnOtherHostsAndUseASpareOnlyForWantOfHosts) {
  const std::vector members = {Add(1), Add(1), Add(1), Add(2)};
  const v1::Node* spare = Add(3);
  for (const auto& [id, targets] : ChooseTargets(members, {spare}, 3)) {
    ASSERT_EQ(targets.size(), 2);
    EXPECT_NE(Of(targets[0]).hostname(), Of(id).hostname());
    EXPECT_EQ(&Of(targets[1]), spare);
  }
  EXPECT_TRUE(ChooseTargets({members[0], members[1]}, {}, 1).at(AgentId{1}).empty());
}

}  // namespace
}  // namespace ptlaunch::coordinator
