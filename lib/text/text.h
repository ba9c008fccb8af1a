#ifndef PTLAUNCH_LIB_TEXT_TEXT_H_
#define PTLAUNCH_LIB_TEXT_TEXT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace ptlaunch {

using StringMap = std::map<std::string, std::string, std::less<>>;

// Python's string.Template.safe_substitute: replaces $name and ${name} where `values` has the name,
// turns $$ into $, and leaves all else alone.
std::string Substitute(std::string_view text, const StringMap& values);

// Orders runs of digits by value, so that node2 comes before node10.
bool NaturalLess(std::string_view a, std::string_view b);

// Escapes control characters, so that the text stays on one line and cannot steer a terminal.
std::string Printable(std::string_view text);

// "; did you mean X?", with `prefix` before the candidate that `word` most likely misspells, or "".
std::string DidYouMean(std::string_view word, std::span<const std::string_view> candidates,
                       std::string_view prefix = "");

// "1 node", "2 nodes".
std::string Count(int64_t number, std::string_view noun);

// "rank 3", or "ranks 0-2, 7 and 40 more". The numbers must ascend. `omitted` counts higher numbers
// that the caller has left out already.
std::string ListNumbers(std::string_view noun, std::span<const int> numbers, int omitted = 0);
inline constexpr int kMostRunsListed = 8;

// "30 s", "0.5 s".
std::string InSeconds(absl::Duration duration);

// "2031-05-04 13:20:07 CEST", in this machine's time zone.
std::string LocalTime(int64_t unix_millis);

// Printable text that is safe in an HTML element, and in a quoted attribute.
std::string HtmlText(std::string_view text);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_TEXT_TEXT_H_
