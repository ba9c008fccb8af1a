#include "launcher/job/config/config.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace ptlaunch::config {

void Config::Set(std::string_view flag, std::string_view path, const Value& value,
                 std::string text) {
  flags[std::string(flag)] = {.text = std::move(text),
                              .source = absl::StrCat(value.key, " "),
                              .location = absl::StrCat(path, ":", value.line, ": ")};
}

}  // namespace ptlaunch::config
