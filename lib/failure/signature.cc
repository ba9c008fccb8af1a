#include "lib/failure/signature.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/failure/symptoms.h"

namespace ptlaunch {
namespace {

// Other lines of a worker's output, such as progress and warnings, differ from rank to rank.
std::string_view LastErrorIn(std::string_view text) {
  std::string_view last;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::StrContainsIgnoreCase(line, "error") || line.contains("Exception")) last = line;
  }
  return last;
}

}  // namespace

// Addresses, paths, ids and quoted values differ from one failure to the next, so only the first
// few plain words count.
std::string SignatureOf(const v1::Cause& cause) {
  constexpr int kMostWords = 6;
  constexpr size_t kLongestWord = 40;
  const auto is_plain = [](char c) { return absl::ascii_isalpha(c) || c == '.' || c == '_'; };
  std::string signature = absl::StrCat(cause.kind(), " ", cause.exit_code());
  std::string_view error = LastErrorIn(cause.evidence().stderr_tail());
  error = error.substr(0, error.find_first_of("'\"<"));
  int words = 0;
  for (std::string_view word : absl::StrSplit(error, ' ', absl::SkipEmpty())) {
    if (word.ends_with(':') || word.ends_with(',')) word.remove_suffix(1);
    if (!std::ranges::all_of(word, is_plain) || word == cause.hostname()) continue;
    absl::StrAppend(&signature, " ", word.substr(0, kLongestWord));
    if (++words == kMostWords) break;
  }
  return signature;
}

bool IsOwnFailure(const v1::Cause& cause) {
  return cause.has_rank() && !cause.evidence().has_diagnosis() &&
         cause.symptom() == v1::NO_SYMPTOM &&
         SymptomOf(cause.evidence().stderr_tail()) == v1::NO_SYMPTOM;
}

}  // namespace ptlaunch
