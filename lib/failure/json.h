// The JSON that reports and `ptlaunch status` share.
#ifndef PTLAUNCH_LIB_FAILURE_JSON_H_
#define PTLAUNCH_LIB_FAILURE_JSON_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "lib/failure/job_event.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

using Json = nlohmann::ordered_json;

Json ToJson(const v1::Cause& cause);
Json ToJson(const v1::Diagnosis& diagnosis);
Json ToJson(const v1::Generation& generation);
Json ToJson(const google::protobuf::RepeatedPtrField<v1::HostRecord>& records);
// The input of --on-event, as one line.
std::string FormatEvent(const JobEvent& event, const std::string& job_id, int64_t unix_millis);
// Adds the keys `step`, `steps_per_second`, `numbers` and `stragglers`.
void AddTraining(const v1::Pace* pace,
                 const google::protobuf::RepeatedPtrField<v1::Straggler>& stragglers, Json& json);

// Null for a job that has not used checkpoints.
Json ToJson(const v1::CheckpointSummary* summary);

// Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& json);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_JSON_H_
