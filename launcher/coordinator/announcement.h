// News with evidence that goes to every node: that a generation has ended, or the job's verdict.
// Nodes that need the same form of the news share one serialised copy.
#ifndef PTLAUNCH_LAUNCHER_COORDINATOR_ANNOUNCEMENT_H_
#define PTLAUNCH_LAUNCHER_COORDINATOR_ANNOUNCEMENT_H_

#include <array>
#include <optional>
#include <utility>

#include "lib/job/history.h"
#include "lib/rpc/shared_part.h"
#include "proto/messages.pb.h"

namespace ptlaunch::coordinator {

class Announcement {
 public:
  // `brief` is for most nodes, and `full` for the nodes that write a report.
  Announcement(v1::Directive brief, v1::Directive full)
      : brief_(std::move(brief)), full_(std::move(full)) {}

  const rpc::SharedPart& For(const v1::Node& node) const;

 private:
  v1::Directive brief_;
  v1::Directive full_;
  // By whether the node writes a report, and whether it reads ranges. Each is made on first use.
  mutable std::array<std::array<rpc::SharedPart, 2>, 2> parts_;
};

// `cause` is unset on success. `in_generation` if the job ends with the last entry of `history`.
Announcement AnnounceVerdict(const std::optional<v1::Cause>& cause, const History& history,
                             bool in_generation, const v1::Timesheet& timesheet);

}  // namespace ptlaunch::coordinator

#endif  // PTLAUNCH_LAUNCHER_COORDINATOR_ANNOUNCEMENT_H_
