// Ends the process with exit code 70 and one line when it cannot get memory, or a thread or a
// descriptor that it cannot do without. Any allocation may fail, also inside gRPC, which aborts. So
// these failures are handled here, once, and not where they happen.
#ifndef PTLAUNCH_LIB_FAILURE_LAST_RESORT_H_
#define PTLAUNCH_LIB_FAILURE_LAST_RESORT_H_

#include <string_view>

namespace ptlaunch {

// It uses only the C and C++ runtime, so it may be called before the other libraries have started.
void InstallLastResort();

// Memory that a parent shares with a child that it forks later. A child that has called Adopt()
// leaves its line there and prints nothing, so that the parent can also put the line in a report.
class LastWords {
 public:
  LastWords();
  LastWords(const LastWords&) = delete;
  ~LastWords();

  void Adopt();
  // Empty unless the child has ended through the last resort.
  std::string_view text() const { return text_; }

 private:
  char* text_;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_LAST_RESORT_H_
