#include "launcher/plan_command.h"

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/describe_layout.h"
#include "launcher/plan/json.h"
#include "launcher/plan/svg.h"
#include "launcher/plan/text.h"
#include "lib/os/fd.h"
#include "lib/topology/fit.h"

namespace ptlaunch {

void ShowPlan(FlagReader& flags, const Job& job) {
  // As the coordinator would: the most nodes that the layout fits.
  int count = job.rendezvous.max_nodes;
  while (count >= job.rendezvous.min_nodes &&
         !topology::Layout::Create(job.layout, count * job.nproc))
    --count;
  if (count < job.rendezvous.min_nodes) count = job.rendezvous.max_nodes;
  std::vector<topology::Node> nodes(count);
  for (int i = 0; i < count; ++i) nodes[i] = {absl::StrCat("node ", i), job.nproc};
  auto layout = topology::Fit(job.layout, nodes);
  if (!layout) return RefuseLayout(flags, layout.error());
  if (std::string warning = SlowTensorLink(*layout, nodes); !warning.empty())
    flags.Warn(std::move(warning));

  const plan::Plan plan{*std::move(layout), count, job.nproc};
  absl::Status status =
      flags.Has("svg") ? WriteFile(flags.Text("svg"), RenderSvg(plan)) : absl::OkStatus();
  const auto print = [&status](std::string_view text) {
    if (status.ok()) status = WriteAll(STDOUT_FILENO, text);
  };
  if (flags.Switch("json")) {
    RenderJson(plan, job.nccl, print);
  } else {
    print(RenderText(plan));
  }
  if (!status.ok()) flags.Fail(status.message());
}

}  // namespace ptlaunch
