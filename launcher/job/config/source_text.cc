#include "launcher/job/config/source_text.h"

#include <algorithm>
#include <cstdint>
#include <locale>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace ptlaunch::config {
namespace {

// Windows PowerShell's > writes UTF-16. The C library's iconv needs modules that small images lack.
std::string FromUtf16(std::string_view content, bool big_endian) {
  std::u16string units(content.size() / 2, 0);
  for (size_t i = 0; i < units.size(); ++i) {
    const auto byte = [&](bool high) {
      return static_cast<uint8_t>(content[(2 * i) + (high == big_endian ? 0 : 1)]);
    };
    units[i] = static_cast<char16_t>(byte(true) << 8 | byte(false));
  }
  const auto& converter =
      std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::u8string text(units.size() * 3, 0);
  std::mbstate_t state{};
  const char16_t* read = nullptr;
  char8_t* written = nullptr;
  const auto result = converter.out(state, units.data(), units.data() + units.size(), read,
                                    text.data(), text.data() + text.size(), written);
  // A NUL makes the caller refuse the file at this line.
  return std::string(text.data(), written) +
         (result == std::codecvt_base::ok ? "" : std::string(1, '\0'));
}

int LineAt(std::string_view text, size_t offset) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, offset), '\n'));
}

// The length of the comment that `rest` starts with, 0 if there is none, or npos if it never ends.
size_t CommentLength(std::string_view rest) {
  if (rest.starts_with("//") || rest.starts_with('#'))
    return std::min(rest.find('\n'), rest.size());
  if (!rest.starts_with("/*")) return 0;
  const size_t end = rest.find("*/", 2);
  return end == std::string_view::npos ? end : end + 2;
}

bool IsJson(std::string_view text) {
  while (true) {
    text = absl::StripLeadingAsciiWhitespace(text);
    const size_t length = CommentLength(text);
    if (length == 0 || length == std::string_view::npos)
      return length != 0 || text.starts_with('{');
    text.remove_prefix(length);
  }
}

std::expected<std::string, TextError> BlankComments(std::string text) {
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (quote != 0) {
      if (text[i] == '\n')
        return std::unexpected(TextError{LineAt(text, i), "a quote is not closed"});
      if (text[i] == quote) quote = 0;
      if (text[i] == '\\' && quote == '"') ++i;
      continue;
    }
    // Inside an unquoted word, such as a URL, neither a quote nor a comment starts.
    if (i > 0 && absl::ascii_isalpha(text[i - 1]) && text[i] == '\'') continue;
    if (i > 0 && text[i - 1] == ':' && text[i] == '/' && i > 1 && absl::ascii_isalpha(text[i - 2]))
      continue;
    if (text[i] == '"' || text[i] == '\'') quote = text[i];
    if (text[i] == '\t') text[i] = ' ';
    const size_t length = CommentLength(std::string_view(text).substr(i));
    if (length == std::string_view::npos)
      return std::unexpected(TextError{LineAt(text, i), "a /* comment is not closed"});
    for (size_t j = i; j < i + length; ++j) {
      if (text[j] != '\n') text[j] = ' ';
    }
  }
  return text;
}

}  // namespace

std::expected<std::string, TextError> CleanSourceText(std::string_view content) {
  std::string text(content);
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff"))
    text = FromUtf16(content, content[0] == '\xfe');
  // A no-break space comes with text that was copied from a web page.
  text = absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}, {"\xc2\xa0", " "}});
  const auto control = std::ranges::find_if(
      text, [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
  if (control != text.end()) {
    return std::unexpected(TextError{LineAt(text, control - text.begin()),
                                     "this is not a text file in UTF-8 or UTF-16"});
  }
  if (IsJson(text)) return BlankComments(std::move(text));
  return text;
}

}  // namespace ptlaunch::config
