// The table of flags, and the values that a user gave them.
#ifndef PTLAUNCH_LAUNCHER_FLAGS_FLAGS_H_
#define PTLAUNCH_LAUNCHER_FLAGS_FLAGS_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace ptlaunch {

enum class Command : uint8_t {
  kRun,
  kPlan,
  kCheck,
  kCoordinator,
  kStatus,
  kStacks,
  kDrain,
  kStop,
  kCompletion,
  kAlias,
  kReport,
  kRemote
};

constexpr unsigned For(std::same_as<Command> auto... commands) {
  return ((1U << std::to_underlying(commands)) | ...);
}
inline constexpr unsigned kForJobs = For(Command::kRun, Command::kPlan, Command::kCheck);
inline constexpr unsigned kForControl =
    For(Command::kStatus, Command::kStacks, Command::kDrain, Command::kStop);

struct Flag {
  enum class Origin : uint8_t {
    // Has a PET_ variable, and may be shortened to a unique prefix.
    kTorchrun,
    kTorchrunWithoutVariable,
    // Added after torchrun 2.13. A prefix that meant an older flag keeps that meaning.
    kNewerTorchrun,
    // Has a PTLAUNCH_ variable. It must be spelt out, so it never takes a prefix from torchrun.
    kOurs,
    // Ours, with no variable and no config key.
    kTypedOnly,
  };

  std::string_view name;  // With hyphens, without the leading two.
  Origin origin = Origin::kTorchrun;
  std::string_view value_name;  // Empty for a switch.
  std::string_view topic;
  std::string_view help;
  char letter = 0;
  unsigned commands = kForJobs;

  bool Serves(Command command) const { return (commands & For(command)) != 0; }
  // Its value, if any, must follow an equals sign.
  bool value_is_optional() const { return value_name.starts_with("[="); }
  bool needs_value() const { return !value_name.empty() && !value_is_optional(); }

  bool from_torchrun() const { return origin != Origin::kOurs && origin != Origin::kTypedOnly; }
  // Empty if it has none.
  std::string Variable() const;
};

std::span<const Flag> AllFlags();
const Flag* FindFlag(std::string_view name);

struct FlagValue {
  std::string text;
  // What precedes the text in a message: "--tp ", "PET_NNODES=", or a config file's key.
  std::string source;
  // "PATH:LINE: " if it came from a file.
  std::string location;
};
using FlagValues = std::map<std::string, FlagValue, std::less<>>;

// Reads flag values as types. It keeps the first error and then returns fallbacks, so that a caller
// checks once, at the end.
class FlagReader {
 public:
  explicit FlagReader(const FlagValues& values) : values_(values) {}

  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  std::string Text(std::string_view name, std::string_view fallback = "") const;
  bool Switch(std::string_view name);
  int64_t WideInteger(std::string_view name, int64_t fallback, int64_t min, int64_t max);
  int Integer(std::string_view name, int fallback, int min, int max) {
    return static_cast<int>(WideInteger(name, fallback, min, max));
  }
  absl::Duration Seconds(std::string_view name, absl::Duration fallback);
  // The first choice is the default.
  std::string Choice(std::string_view name, std::initializer_list<std::string_view> choices);

  // Both give "--flag VALUE: TEXT", or name the variable that set it.
  void Refuse(std::string_view name, std::string_view text);
  void WarnAbout(std::string_view name, std::string_view text);
  void Fail(std::string_view text);
  void Warn(std::string text) { warnings_.push_back(std::move(text)); }

  const FlagValues& values() const { return values_; }
  std::string Location(std::string_view name) const {
    return Has(name) ? Find(name)->location : "";
  }
  const absl::Status& status() const { return status_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  const FlagValue* Find(std::string_view name) const;
  std::string About(std::string_view name, std::string_view text) const;

  const FlagValues& values_;
  absl::Status status_;
  std::vector<std::string> warnings_;
};

// Also takes a whole number written as 8.0 or 1e9.
bool ParseInteger(std::string_view text, int64_t& number);
// A number of seconds that is not negative.
bool ParseSeconds(std::string_view text, absl::Duration& duration);
// An integer, as torchrun's variables have it, or a word such as "true" or "no".
bool ParseSwitch(std::string_view text, bool& on);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LAUNCHER_FLAGS_FLAGS_H_
