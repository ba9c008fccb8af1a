#include "agent/logs/error_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ptlaunch::agent {
namespace {

using nlohmann::json;

// Evidence goes to every node, so it is cut to this size.
constexpr size_t kMaxTextSize = 16 << 10;

std::string TextAt(const json& root, const char* path) {
  const json::json_pointer pointer(path);
  if (!root.contains(pointer)) return "";
  const json& value = root.at(pointer);
  if (value.is_number_integer()) return value.dump();
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace

v1::Evidence ParseErrorFile(std::string_view content) {
  const json root = json::parse(content, nullptr, /*allow_exceptions=*/false);
  // "message" is either an object or the text itself, so one of each pair is empty.
  const std::string message = TextAt(root, "/message/message") + TextAt(root, "/message");
  const std::string time = TextAt(root, "/message/extraInfo/timestamp");
  const std::string traceback = TextAt(root, "/message/extraInfo/py_callstack");

  v1::Evidence evidence;
  evidence.set_error_message(message.substr(0, kMaxTextSize));
  evidence.set_traceback(
      traceback.substr(traceback.size() - std::min(traceback.size(), kMaxTextSize)));
  if (int64_t seconds = 0;
      absl::SimpleAtoi(time.empty() ? TextAt(root, "/timestamp") : time, &seconds)) {
    evidence.set_error_time(seconds);
  }
  return evidence;
}

std::string FormatErrorFile(const v1::Cause& cause, int64_t now) {
  const v1::Evidence& evidence = cause.evidence();
  json root;
  json& message = root["message"];
  message["message"] =
      evidence.error_message().empty() ? cause.summary() : evidence.error_message();
  message["errorCode"] =
      cause.kind() == v1::Cause::WORKER_SIGNALLED ? -cause.signal() : cause.exit_code();
  message["extraInfo"]["py_callstack"] =
      evidence.traceback().empty() ? evidence.stderr_tail() : evidence.traceback();
  message["extraInfo"]["timestamp"] =
      absl::StrCat(evidence.error_time() != 0 ? evidence.error_time() : now);
  return root.dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
}

}  // namespace ptlaunch::agent
