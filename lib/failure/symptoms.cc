#include "lib/failure/symptoms.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_split.h"

namespace ptlaunch {
namespace {

// Downloads time out and are "reset by peer" too. So a common phrase counts only if the library is
// named on the same line.
struct Sign {
  v1::Symptom symptom;
  std::string_view phrase;
  std::string_view library;
};

// A rank that times out closes its connections, so an error can hold signs of both. The first sign
// in this table wins.
constexpr auto kSigns = std::to_array<Sign>({
    {v1::RECEIVED_TOO_MUCH, "op.preamble.length <= op.nbytes", ""},
    {v1::TIMED_OUT, "Timed out", "gloo"},
    {v1::TIMED_OUT, "timeout", "gloo/transport"},
    {v1::TIMED_OUT, "failed to pass monitoredBarrier", ""},
    {v1::TIMED_OUT, "timed out in monitoredBarrier", ""},
    {v1::TIMED_OUT, "Watchdog caught collective operation timeout", ""},
    {v1::TIMED_OUT, "Operation timed out after", "NCCL"},
    {v1::TIMED_OUT, "due to timeout", "Aborting process on rank"},
    {v1::TIMED_OUT, "NCCL operation timed out", ""},
    {v1::TIMED_OUT, "wait timeout after", "keys: "},
    {v1::TIMED_OUT, "Timed out", "DistStoreError"},
    {v1::TIMED_OUT, "a collective timed out after", ""},
    {v1::PEER_LOST, " by peer", "gloo"},
    {v1::PEER_LOST, "Error", "gloo/transport"},
    {v1::PEER_LOST, "Gloo connectFullMesh failed", ""},
    {v1::PEER_LOST, "remote process exit", ""},
    {v1::PEER_LOST, "NCCL communicator was aborted", ""},
});

}  // namespace

v1::Symptom SymptomOf(std::string_view text) {
  for (const Sign& sign : kSigns) {
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      if (line.contains(sign.phrase) && line.contains(sign.library)) return sign.symptom;
    }
  }
  return v1::NO_SYMPTOM;
}

std::string_view ErrorLine(std::string_view traceback) {
  constexpr size_t kLongest = 200;
  const size_t last_frame = traceback.rfind("\n  File \"");
  size_t start = last_frame == std::string_view::npos ? 0 : last_frame + 1;
  while (traceback.substr(start).starts_with(' ') && traceback.substr(start).contains('\n'))
    start = traceback.find('\n', start) + 1;
  const std::string_view rest = traceback.substr(start);
  return rest.substr(0, std::min(rest.find('\n'), kLongest));
}

}  // namespace ptlaunch
