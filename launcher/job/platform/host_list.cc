#include "launcher/job/platform/host_list.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace ptlaunch::platform {
namespace {

using Names = std::vector<std::string>;

constexpr uint64_t kLongestRange = 65536;
constexpr size_t kMostHosts = 1 << 20;
constexpr size_t kLongestName = 512;

absl::Status TooMany() {
  return absl::InvalidArgumentError(absl::StrCat("it is over the limit of ", kMostHosts, " hosts"));
}

absl::StatusOr<Names> ExpandBracket(std::string_view ranges) {
  Names numbers;
  for (const std::string_view range : absl::StrSplit(ranges, ',')) {
    const std::vector<std::string_view> bounds =
        absl::StrSplit(absl::StripAsciiWhitespace(range), '-');
    const auto parse = [](std::string_view text, uint64_t& number) {
      return text.size() < 19 && std::ranges::all_of(text, absl::ascii_isdigit) &&
             absl::SimpleAtoi(text, &number);
    };
    uint64_t first = 0;
    uint64_t last = 0;
    if (bounds.size() > 2 || !parse(bounds.front(), first) || !parse(bounds.back(), last) ||
        first > last || last - first >= kLongestRange) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", range, "' is not a number or an ascending range of at most ", kLongestRange));
    }
    for (; first <= last; ++first)
      numbers.push_back(absl::StrFormat("%0*d", static_cast<int>(bounds.front().size()), first));
    if (numbers.size() > kMostHosts) return TooMany();
  }
  return numbers;
}

absl::Status ExpandItem(std::string_view item, Names& hosts) {
  std::vector<std::string_view> texts;
  std::vector<Names> brackets;
  size_t count = 1;
  size_t length = 0;
  while (true) {
    const size_t open = item.find('[');
    texts.push_back(item.substr(0, open));
    length += texts.back().size() + 1;
    if (length > kLongestName) return absl::InvalidArgumentError("a name is too long");
    const size_t close = item.find(']');
    if (open == close) break;  // Neither is there.
    if (close < open || close == std::string_view::npos)
      return absl::InvalidArgumentError("its brackets do not match");
    auto numbers = ExpandBracket(item.substr(open + 1, close - open - 1));
    if (!numbers.ok()) return numbers.status();
    count *= numbers->size();
    if (hosts.size() + count > kMostHosts) return TooMany();
    brackets.push_back(*std::move(numbers));
    item.remove_prefix(close + 1);
  }
  for (size_t index = 0; index < count; ++index) {
    // As in SLURM, the last bracket turns fastest, and then the others from the first on.
    size_t rest = brackets.empty() ? 0 : index / brackets.back().size();
    std::string& name = hosts.emplace_back(texts[0]);
    for (size_t i = 0; i < brackets.size(); ++i) {
      const size_t turn =
          i + 1 == brackets.size() ? index : std::exchange(rest, rest / brackets[i].size());
      absl::StrAppend(&name, brackets[i][turn % brackets[i].size()], texts[i + 1]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Names> ExpandHostList(std::string_view text) {
  Names hosts;
  size_t start = 0;
  bool in_bracket = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i < text.size() && (text[i] == '[' || text[i] == ']')) in_bracket = text[i] == '[';
    if (i < text.size() && (in_bracket || (text[i] != ',' && !absl::ascii_isspace(text[i]))))
      continue;
    if (absl::Status status =
            i == start ? absl::OkStatus() : ExpandItem(text.substr(start, i - start), hosts);
        !status.ok())
      return status;
    start = i + 1;
  }
  return hosts;
}

}  // namespace ptlaunch::platform
