// What a --config file comes to, whichever its format.
#ifndef PTLAUNCH_LAUNCHER_JOB_CONFIG_CONFIG_H_
#define PTLAUNCH_LAUNCHER_JOB_CONFIG_CONFIG_H_

#include <string>
#include <string_view>
#include <vector>

#include "launcher/flags/flags.h"
#include "launcher/job/config/document.h"

namespace ptlaunch::config {

struct NcclOption {
  std::string group;
  std::string name;  // cga_cluster_size, min_ctas or max_ctas.
  int value = 0;
  std::string location;  // "PATH:LINE".
};

struct Config {
  FlagValues flags;
  // These apply only if a flag or a variable gives --mics-shard-size.
  FlagValues with_given_shard_size;
  std::vector<NcclOption> nccl;
  std::vector<std::string> warnings;

  // Records `value` as the flag's, with the place that it came from.
  void Set(std::string_view flag, std::string_view path, const Value& value, std::string text);
};

}  // namespace ptlaunch::config

#endif  // PTLAUNCH_LAUNCHER_JOB_CONFIG_CONFIG_H_
