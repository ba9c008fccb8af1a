// Follows the boards of one generation's workers on this node, and turns their changes into events.
#ifndef PTLAUNCH_AGENT_SERVICES_OBSERVERS_H_
#define PTLAUNCH_AGENT_SERVICES_OBSERVERS_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "agent/core/events.h"
#include "agent/services/board.h"

namespace ptlaunch::agent {

class Observers {
 public:
  // What one process has shown. A rank has several if its wrapper runs several programs.
  struct Observer {
    pid_t pid = 0;
    Board board;
    // Set once the process has a process group, and so a thread that answers requests.
    std::optional<v1::Signs> signs;
    std::optional<v1::Records> records;
    bool wrote_nonsense = false;
    // The process has made a step since its CPU time was last looked at.
    bool was_active = true;
    // At that look, unless the process was active or waiting.
    std::optional<absl::Duration> cpu_time;

    // The process wrote them as it exited, so they answer every request.
    bool has_last_records() const { return records && records->request() == 0; }
  };

  // Emits Progressed, Stepped, Saved and Arrivals.
  Observers(int base_rank, int nproc, std::function<void(Event)> emit)
      : base_rank_(base_rank), nproc_(nproc), emit_(std::move(emit)) {}

  void Add(int rank, pid_t pid, Fd memory);
  void Poll();
  // What a preloaded worker has reported of its imports since the last call, if anything.
  std::optional<v1::Imports> TakeImports() { return std::exchange(imports_, std::nullopt); }
  // Asks every observer for new Records. Their `request` will be the number returned.
  uint32_t Request();
  // The rank's newest observer that can give records, or seems to have tried. Null if there is
  // none.
  const Observer* Find(int rank) const;

 private:
  void Poll(int rank, Observer& observer);
  void LookAtCpuTimes();

  int base_rank_;
  int nproc_;
  std::function<void(Event)> emit_;
  uint32_t request_ = 0;
  absl::Duration last_look_;
  std::optional<v1::Imports> imports_;
  std::map<int, std::vector<Observer>> by_rank_;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_SERVICES_OBSERVERS_H_
