// Tells the user, once, how a slow restart could be faster.
#ifndef PTLAUNCH_AGENT_CORE_IMPORT_HINTS_H_
#define PTLAUNCH_AGENT_CORE_IMPORT_HINTS_H_

#include <optional>

#include "agent/core/events.h"
#include "agent/core/step_tally.h"
#include "lib/job/job.h"

namespace ptlaunch::agent {

class ImportHints {
 public:
  explicit ImportHints(const Program& program)
      : could_preload_(program.is_python && !program.preload), learns_(program.learns_imports) {}

  // Without --preload, only the time until the first step is known.
  std::optional<Say> AfterSteps(const StepTally& steps);
  std::optional<Say> AfterImports(const StepTally& steps, const v1::Imports& imports);

 private:
  bool could_preload_;
  bool learns_;
  bool has_hinted_ = false;
};

}  // namespace ptlaunch::agent

#endif  // PTLAUNCH_AGENT_CORE_IMPORT_HINTS_H_
