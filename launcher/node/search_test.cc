#include "launcher/node/search.h"

#include "gtest/gtest.h"

namespace ptlaunch::node {
namespace {

using absl::Seconds;
using enum Search::Sign;

struct Loss {
  bool at_endpoint = true;
  bool on_loss = true;
  bool on_new_node = false;
  bool on_silence = true;
};

// The search of the second of two successors. A node's port is 100 more than its id.
Search AfterLoss(const Loss& loss, std::optional<Search::Sign> sign) {
  v1::Succession succession;
  succession.set_on_loss(loss.on_loss);
  succession.set_on_new_node(loss.on_new_node);
  succession.set_on_silence(loss.on_silence);
  for (const int id : {1, 2}) {
    v1::Succession::Successor& successor = *succession.add_successors();
    successor.set_agent_id(id);
    successor.mutable_place()->set_port(100 + id);
  }
  Search search(2, 102);
  search.Found({{"", 100}, loss.at_endpoint}, succession);
  search.Begin({}, sign);
  return search;
}

// The step that follows once the first successor has turned out as `first`.
Search::Step PastFirstSuccessor(Search search, Search::Sign first, bool may_take_over = true) {
  EXPECT_EQ(search.Next({}, may_take_over).place.value_or(HostPort()).port, 101);
  search.Note(first);
  return search.Next({}, may_take_over);
}

TEST(Search, TakesOverOnlyIfEveryNodeAheadIsOut) {
  const Search search = AfterLoss({}, kSilent);
  const Takeover takeover = PastFirstSuccessor(search, kGone).takeover.value_or(Takeover());
  EXPECT_EQ(takeover.term, 2);
  EXPECT_EQ(takeover.proven_gone, 1);
  EXPECT_FALSE(PastFirstSuccessor(search, kAlive).takeover);
  EXPECT_FALSE(PastFirstSuccessor(search, kGone, /*may_take_over=*/false).takeover);
}

TEST(Search, NeedsProofWithoutAMajority) {
  const Loss loss{.on_silence = false};
  EXPECT_TRUE(PastFirstSuccessor(AfterLoss(loss, kGone), kGone).takeover);
  EXPECT_FALSE(PastFirstSuccessor(AfterLoss(loss, kSilent), kGone).takeover);
  EXPECT_FALSE(PastFirstSuccessor(AfterLoss(loss, kGone), kSilent).takeover);
}

TEST(Search, AClosedStreamIsNotYetSilence) {
  for (const absl::Duration now : {Seconds(0), Seconds(1)}) {
    Search search = AfterLoss({}, std::nullopt);
    for (int stop = 0; stop < 2; ++stop) {
      search.Next(now, true);
      search.Note(kSilent);
    }
    EXPECT_EQ(search.Next(now, true).takeover.has_value(), now == Seconds(1));
  }
}

TEST(Search, AReclaimNeedsProofAndAJobThatCanGoOn) {
  const auto reclaims = [](const Loss& loss, Search::Sign sign) {
    return PastFirstSuccessor(AfterLoss(loss, sign), kAlive).reclaim.has_value();
  };
  const Loss no_spare{.at_endpoint = false, .on_loss = false, .on_new_node = true};
  EXPECT_TRUE(reclaims(no_spare, kGone));
  EXPECT_FALSE(reclaims(no_spare, kSilent));
  EXPECT_FALSE(reclaims({.at_endpoint = false, .on_loss = false}, kGone)) << "the job is ending";
}

TEST(Search, ASuccessorThatWasSilentMayHaveEndedTheJob) {
  Search search = AfterLoss({.at_endpoint = false, .on_loss = false, .on_new_node = true}, kSilent);
  while (search.Next({}, true).place.value_or(HostPort()).port != 100) search.Note(kAlive);
  search.Note(kGone);
  EXPECT_FALSE(PastFirstSuccessor(search, kAlive).reclaim);
}

TEST(Search, ASuccessorThatHasSteppedDownLeavesNothingToReclaim) {
  Search search = AfterLoss({.at_endpoint = false, .on_loss = false, .on_new_node = true}, kGone);
  search.Redirect({"", 103});
  EXPECT_EQ(search.Next({}, true).place.value_or(HostPort()).port, 103);
  search.Note(kSilent);
  EXPECT_FALSE(PastFirstSuccessor(search, kAlive).reclaim);
}

}  // namespace
}  // namespace ptlaunch::node
