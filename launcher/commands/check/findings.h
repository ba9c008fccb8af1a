#ifndef PTLAUNCH_LAUNCHER_COMMANDS_CHECK_FINDINGS_H_
#define PTLAUNCH_LAUNCHER_COMMANDS_CHECK_FINDINGS_H_

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ptlaunch/context.h"

namespace ptlaunch::check {

// What all ranks find. Every rank calls every method, and rank 0 prints.
class Findings {
 public:
  enum class Level : uint8_t { kOk, kNotTested, kWarning, kFailed };

  explicit Findings(Group world);

  const Group& world() const { return world_; }
  // By rank.
  const std::vector<std::string>& hosts() const { return hosts_; }
  std::vector<std::string> Gather(std::string_view own) const;

  // One line for each distinct text that is not empty, with the hosts that gave it. Returns whether
  // there was any.
  bool Collect(Level level, std::string_view topic, std::string_view own);
  // For what every rank knows.
  void Print(Level level, std::string_view topic, std::string_view text);
  std::string NameHosts(const std::vector<int>& ranks) const;

  bool failed() const { return counts_.back() > 0; }
  // Prints the summary, and returns the exit code.
  int Finish() const;

 private:
  Group world_;
  std::vector<std::string> hosts_;
  std::array<int, 4> counts_{};  // By level.
};

// What `action` throws, or "".
std::string ErrorOf(const std::function<void()>& action);

}  // namespace ptlaunch::check

#endif  // PTLAUNCH_LAUNCHER_COMMANDS_CHECK_FINDINGS_H_
