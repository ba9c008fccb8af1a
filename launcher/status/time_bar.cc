#include "launcher/status/time_bar.h"

#include "absl/strings/str_cat.h"
#include "lib/job/timesheet.h"
#include "lib/text/text.h"

namespace ptlaunch::control {

std::string RenderTimeBar(const v1::TimeSpent& spent) {
  std::string bar;
  std::string key;
  for (const TimePart& part : TimeParts()) {
    if (part.Of(spent) <= 0) continue;
    absl::StrAppend(&bar, "<i class=", part.name, " style='flex:", part.Of(spent), "'></i>");
    absl::StrAppend(&key, "<span class='part ", part.name, "' title='", HtmlText(part.meaning),
                    "'>", part.name, " ", DescribeMillis(part.Of(spent)), "</span>");
  }
  return absl::StrCat("<div class=bar>", bar, "</div><p>", key, "</p>");
}

}  // namespace ptlaunch::control
