// The words of `ptlaunch report`, which the text and the page share. They are not escaped yet.
#ifndef PTLAUNCH_LAUNCHER_COMMANDS_REPORT_SECTIONS_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_REPORT_SECTIONS_H_

#include <string>
#include <vector>

#include "launcher/commands/report/analysis.h"

namespace ptlaunch::report {

struct Section {
  using Row = std::vector<std::string>;

  std::string title;
  // All rows have the same number of cells.
  std::vector<Row> rows;
};

// The job's result, and then its goodput.
std::vector<std::string> Headlines(const Analysis& analysis);
// None is empty.
std::vector<Section> Sections(const Analysis& analysis);

std::string RenderText(const Analysis& analysis);

}  // namespace ptlaunch::report

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_REPORT_SECTIONS_H_
