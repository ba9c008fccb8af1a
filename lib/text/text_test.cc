#include "lib/text/text.h"

#include <vector>

#include "gtest/gtest.h"

namespace ptlaunch {
namespace {

TEST(Substitute, FollowsPythonTemplates) {
  const StringMap cases = {
      {"$rank", "3"},         {"a${rank}b", "a3b"},
      {"$rank-$rank", "3-3"}, {"$ranks", "$ranks"},
      {"$$rank", "$rank"},    {"$$$rank", "$3"},
      {"${rank", "${rank"},   {"${other}", "${other}"},
      {"cost: $", "cost: $"}, {"", ""},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(Substitute(text, {{"rank", "3"}}), expected);
}

TEST(NaturalLess, IsAStrictOrderByValue) {
  const std::vector<std::string> sorted = {
      "", "n", "n01", "n1", "n1-2", "n1-10", "n2", "n10", "n99999999999999999999999", "na"};
  for (size_t i = 0; i < sorted.size(); ++i) {
    for (size_t j = 0; j < sorted.size(); ++j) {
      EXPECT_EQ(NaturalLess(sorted[i], sorted[j]), i < j) << sorted[i] << " " << sorted[j];
    }
  }
}

TEST(DidYouMean, SuggestsOnlyWhatIsNear) {
  const std::vector<std::string_view> flags = {"nnodes", "node-rank", "pp", "tp"};
  EXPECT_EQ(DidYouMean("nodes", flags, "--"), "; did you mean --nnodes?");
  EXPECT_EQ(DidYouMean("pt", flags), "; did you mean tp?");
  EXPECT_EQ(DidYouMean("verbose", flags), "");
}

TEST(Printable, EscapesControlsAndKeepsOtherText) {
  EXPECT_EQ(Printable("a\033[2J\n\u009bé£"), "a\\x1b[2J\\x0a\\u009bé£");
}

}  // namespace
}  // namespace ptlaunch
