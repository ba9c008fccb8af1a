#include "lib/text/text.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace ptlaunch {
namespace {

template <typename Predicate>
std::string_view ConsumeWhile(std::string_view& text, Predicate predicate) {
  const std::string_view run(text.begin(), std::ranges::find_if_not(text, predicate));
  text.remove_prefix(run.size());
  return run;
}

// A number as (digit count, digits), which orders by value at any length.
std::pair<size_t, std::string_view> ConsumeNumber(std::string_view& text) {
  ConsumeWhile(text, [](char c) { return c == '0'; });
  const std::string_view digits = ConsumeWhile(text, absl::ascii_isdigit);
  return {digits.size(), digits};
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Substitute(std::string_view text, const StringMap& values) {
  std::string result;
  while (true) {
    result += ConsumeWhile(text, [](char c) { return c != '$'; });
    if (!absl::ConsumePrefix(&text, "$")) return result;
    std::string_view rest = text;
    const bool braced = absl::ConsumePrefix(&rest, "{");
    const auto value =
        values.find(ConsumeWhile(rest, [](char c) { return absl::ascii_isalnum(c) || c == '_'; }));
    if (value != values.end() && (!braced || absl::ConsumePrefix(&rest, "}"))) {
      result += value->second;
      text = rest;
    } else {
      result += '$';
      absl::ConsumePrefix(&text, "$");
    }
  }
}

bool NaturalLess(std::string_view a, std::string_view b) {
  std::string_view left = a;
  std::string_view right = b;
  while (!left.empty() && !right.empty()) {
    if (absl::ascii_isdigit(left[0]) && absl::ascii_isdigit(right[0])) {
      const auto order = ConsumeNumber(left) <=> ConsumeNumber(right);
      if (order != 0) return order < 0;
    } else {
      if (left[0] != right[0]) return left < right;
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  // n01 and n1 are different hosts, so they must not tie.
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::string Printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are control characters too.
    const bool wide_control = byte == 0xc2 && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80;
    if (wide_control) {
      absl::StrAppendFormat(&result, "\\u%04x", static_cast<unsigned char>(text[++i]));
    } else if (absl::ascii_iscntrl(byte) && byte != '\t') {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string DidYouMean(std::string_view word, std::span<const std::string_view> candidates,
                       std::string_view prefix) {
  // One has more parts than the other, as in tp-size for tp, or nproc for nproc-per-node.
  const auto extends = [](std::string_view longer, std::string_view shorter) {
    return longer.starts_with(absl::StrCat(shorter, "-"));
  };
  std::string_view best;
  size_t best_distance = (std::min<size_t>(word.size(), 12) / 3) + 2;
  for (const std::string_view candidate : candidates) {
    // "pt" is as near to "pp" as to "tp" by edits, but is more likely the latter.
    size_t distance = std::ranges::is_permutation(word, candidate)
                          ? 0
                          : EditDistance(word.substr(0, 100), candidate);
    if (extends(word, candidate) || extends(candidate, word))
      distance = std::min<size_t>(distance, 2);
    if (distance >= best_distance) continue;
    best = candidate;
    best_distance = distance;
  }
  return best.empty() ? "" : absl::StrCat("; did you mean ", prefix, best, "?");
}

std::string Count(int64_t number, std::string_view noun) {
  const std::string_view plural = noun.ends_with('s') ? "es" : "s";
  return absl::StrCat(number, " ", noun, number == 1 ? "" : plural);
}

std::string ListNumbers(std::string_view noun, std::span<const int> numbers, int omitted) {
  std::string text = absl::StrCat(noun, numbers.size() == 1 ? "" : "s");
  for (int runs = 0; !numbers.empty() && runs < kMostRunsListed; ++runs) {
    size_t length = 1;
    while (length < numbers.size() && numbers[length] == numbers[length - 1] + 1) ++length;
    absl::StrAppend(&text, runs == 0 ? " " : ", ", numbers[0]);
    if (length > 1) absl::StrAppend(&text, "-", numbers[length - 1]);
    numbers = numbers.subspan(length);
  }
  const int64_t more = std::ssize(numbers) + omitted;
  return more == 0 ? text : absl::StrCat(text, " and ", more, " more");
}

std::string InSeconds(absl::Duration duration) {
  return absl::StrCat(absl::ToDoubleSeconds(duration), " s");
}

std::string LocalTime(int64_t unix_millis) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S %Z", absl::FromUnixMillis(unix_millis),
                          absl::LocalTimeZone());
}

std::string HtmlText(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace ptlaunch
