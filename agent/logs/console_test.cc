#include "agent/logs/console.h"

#include <algorithm>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace ptlaunch::agent {
namespace {

struct Screen {
  explicit Screen(Console::Options options)
      : console(std::move(options), [this](std::string_view data) { written += data; }) {}

  std::string Take() { return std::exchange(written, ""); }

  std::string written;
  Console console;
  Console::Source a{"a:"};
  Console::Source b{"b:"};
};

TEST(Console, AFileGetsOnlyWholeLines) {
  Screen s({});
  s.console.Write(s.a, "one ");
  s.console.ShowUnfinished(s.a);
  s.console.Write(s.b, "two\n\nthr");
  s.console.Write(s.a, "half\n");
  s.console.End(s.b);
  EXPECT_EQ(s.Take(), "b:two\nb:\na:one half\nb:thr\n");
}

TEST(Console, InAFileAReturnEndsALineOnce) {
  Screen s({});
  s.console.Write(s.a, "\r1%\r2%\r");
  s.console.Write(s.a, "\ndone\r\n\r\n");
  EXPECT_EQ(s.Take(), "a:1%\na:2%\na:done\na:\n");
}

TEST(Console, APipeShowsADebuggersPrompt) {
  Screen s({});
  s.console.Write(s.a, "(Pdb) ");
  s.console.ShowUnfinished(s.a);
  EXPECT_EQ(s.Take(), "a:(Pdb) ");
  s.console.Write(s.a, "42\n");
  EXPECT_EQ(s.Take(), "\na:42\n");
}

TEST(Console, AnEndlessLineIsBrokenAndNotLost) {
  Screen s({});
  const std::string piece(kMaxLineSize / 2, 'x');
  for (int i = 0; i < 3; ++i) s.console.Write(s.a, piece);
  EXPECT_EQ(std::ranges::count(s.written, '\n'), 1);
  s.console.End(s.a);
  EXPECT_EQ(std::ranges::count(s.written, 'x'), 3 * std::ssize(piece));
}

TEST(Console, FiltersKeepMatchingLines) {
  Screen s({.filters = {"loss", "lr"}});
  s.console.Write(s.a, "lo");
  s.console.Write(s.a, "ss 1\nnoise\nlr 2\n");
  EXPECT_EQ(s.Take(), "a:loss 1\na:lr 2\n");
}

TEST(Console, LinesStartAtTheMarginAfterRawOutput) {
  Screen s({});
  s.console.WriteRaw("raw");
  s.console.WriteRaw(" more");
  s.console.WriteMessage("note\n");
  EXPECT_EQ(s.Take(), "raw more\nnote\n");
}

TEST(Console, ATerminalKeepsABarBelowOtherLines) {
  Screen s({.terminal = true});
  s.console.Write(s.a, "\r1%");
  s.console.ShowUnfinished(s.a);
  s.console.Write(s.a, "\r2%");
  EXPECT_EQ(s.Take(), "a:1%\ra:2%");
  s.console.Write(s.b, "news\n");
  EXPECT_EQ(s.Take(), "\r\033[Kb:news\na:2%");
  s.console.Write(s.a, "\r3%\r\n");
  EXPECT_EQ(s.Take(), "\ra:3%\n");
}

TEST(Console, ABarThatClearsItselfLeavesNoLine) {
  Screen s({.terminal = true});
  s.console.Write(s.a, "\r99%");
  s.console.ShowUnfinished(s.a);
  s.console.Write(s.a, "\r   \r");
  s.console.End(s.a);
  EXPECT_EQ(s.Take(), "a:99%\ra:   \r\033[K");
}

TEST(Console, ATerminalNeverErasesAPrompt) {
  Screen s({.terminal = true});
  s.console.Write(s.a, "(Pdb) ");
  s.console.ShowUnfinished(s.a);
  s.console.Write(s.b, "news\n");
  s.console.Write(s.a, "42\n");
  EXPECT_EQ(s.Take(), "a:(Pdb) \nb:news\na:42\n");
}

}  // namespace
}  // namespace ptlaunch::agent
