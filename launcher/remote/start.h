// Both ends of proto/remote.proto.
#ifndef PTLAUNCH_LAUNCHER_REMOTE_START_H_
#define PTLAUNCH_LAUNCHER_REMOTE_START_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/flags/flags.h"
#include "launcher/job/config/config.h"
#include "launcher/job/machine.h"
#include "proto/remote.pb.h"

namespace ptlaunch::remote {

// What follows the marker: the node has passed its checks, or the job ends with this code.
inline constexpr std::string_view kStarted = "started";
inline constexpr std::string_view kExit = "exit ";

// What all nodes share. A job with no token gets a fresh one.
v1::RemoteStart MakeStart(const FlagValues& flags, std::span<const config::NcclOption> nccl,
                          const std::vector<std::string>& program, const Machine& machine);

// A later pair replaces an earlier one.
void Set(google::protobuf::RepeatedPtrField<v1::RemoteStart::Pair>* pairs, std::string_view name,
         std::string_view value);

std::string Encode(const v1::RemoteStart& start);

absl::StatusOr<v1::RemoteStart> ReadStart();
// Takes on its folder and variables.
absl::Status Enter(const v1::RemoteStart& start);

}  // namespace ptlaunch::remote

#endif  // PTLAUNCH_LAUNCHER_REMOTE_START_H_
