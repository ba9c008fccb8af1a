// The JSON that reports and `ptlaunch status` share.
#ifndef PTLAUNCH_LIB_FAILURE_JSON_H_
#define PTLAUNCH_LIB_FAILURE_JSON_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "lib/failure/job_event.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

using Json = nlohmann::ordered_json;

// Null for an empty text, and for 0.
Json OrNull(const std::string& text);
Json OrNull(int64_t number);

Json ToJson(const v1::Cause& cause);
Json ToJson(const v1::Diagnosis& diagnosis);
Json ToJson(const v1::Generation& generation);
Json ToJson(const google::protobuf::RepeatedPtrField<v1::HostRecord>& records);
// The input of --on-event, as one line.
std::string FormatEvent(const JobEvent& event, const std::string& job_id, int64_t unix_millis);
// Adds the keys `step`, `steps_per_second`, `numbers` and `stragglers`.
void AddTraining(const v1::Pace* pace,
                 const google::protobuf::RepeatedPtrField<v1::Straggler>& stragglers, Json& json);

// Adds the keys `time`, `goodput` and `redoing_is_known`, which are null without a timesheet.
void AddTime(const v1::Timesheet* sheet, Json& json);
// In seconds.
Json ToJson(const v1::TimeSpent& spent);
// Null for 0.
Json TimeAsJson(int64_t unix_millis);

// Null for a job that has not used checkpoints.
Json ToJson(const v1::CheckpointSummary* summary);

// Bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Json& json);
std::string DumpLine(const Json& json);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_JSON_H_
