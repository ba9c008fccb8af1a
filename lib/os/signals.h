#ifndef PTLAUNCH_LIB_OS_SIGNALS_H_
#define PTLAUNCH_LIB_OS_SIGNALS_H_

#include <csignal>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ptlaunch {

// "SIGTERM", or "signal 40" for one with no name.
std::string SignalName(int signal);
std::optional<int> ParseSignalName(std::string_view name);

sigset_t SignalSet(std::span<const int> signals);
bool IsIgnored(int signal);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_OS_SIGNALS_H_
