#ifndef PTLAUNCH_LIB_FAILURE_HISTORY_ENTRY_H_
#define PTLAUNCH_LIB_FAILURE_HISTORY_ENTRY_H_

#include <cstdint>
#include <optional>

#include "proto/messages.pb.h"

namespace ptlaunch {

// One line of the --history file. docs/goodput.md gives the format.
struct HistoryEntry {
  enum class Kind : uint8_t { kLaunch, kStart, kProgress, kGenerationEnd, kEviction, kEnd };
  Kind kind = Kind::kLaunch;
  // 0 before the run's first generation.
  uint64_t run_id = 0;
  // For kStart, kProgress and kGenerationEnd.
  std::optional<v1::Generation> generation;
  std::optional<v1::Timesheet> timesheet;
  // For kEnd, unless the job has succeeded.
  std::optional<v1::Cause> cause;
  // For kEviction.
  v1::HostRecord evicted;
  v1::Ledger ledger;
};

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_HISTORY_ENTRY_H_
