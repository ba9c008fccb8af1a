#include "launcher/job/config/colossalai.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "lib/os/subprocess.h"
#include "lib/text/text.h"
#include "lib/topology/spec.h"

namespace ptlaunch::config {
namespace {

using Kind = Value::Kind;

constexpr std::string_view kReader =
#include "launcher/job/config/read_colossalai.inc"
    ;

// A config may import torch and colossalai from a slow file system.
constexpr absl::Duration kTimeout = absl::Seconds(120);

class Reader {
 public:
  Reader(std::string_view path, int line) : path_(path), line_(line) {}

  absl::StatusOr<Config> Read(const Value& parallel) {
    if (parallel.kind != Kind::kMap && parallel.kind != Kind::kNull)
      return ErrorAt(path_, line_, "parallel must be a dict");
    if (parallel.kind == Kind::kNull) Warn("there is no `parallel` setting, so every size is 1");
    WarnOfUnknownKeys(parallel, std::to_array<std::string_view>({"data", "pipeline", "tensor"}));
    Set("order", "order", {.kind = Kind::kScalar, .text = std::string(topology::kColossalAiOrder)});
    // ColossalAI derives the data size, and ignores one that is given.
    if (const Value* pipeline = parallel.Find("pipeline")) SetSize("pp", *pipeline);
    const Value* tensor = parallel.Find("tensor");
    if (tensor == nullptr) return config_;
    SetSize("tp", *tensor);
    const Value* mode = tensor->Find("mode");
    if (mode == nullptr || mode->kind == Kind::kNull) return config_;
    Set("tp-mode", "tensor mode", *mode);
    if (const Value* depth = tensor->Find("depth")) Set("tp-depth", "tensor depth", *depth);
    return config_;
  }

 private:
  // It is a number, or a dict with one under "size".
  void SetSize(std::string_view flag, const Value& axis) {
    WarnOfUnknownKeys(axis, std::to_array<std::string_view>({"size", "mode", "depth"}));
    if (const Value* size = axis.kind == Kind::kMap ? axis.Find("size") : &axis) {
      Set(flag, absl::StrCat(axis.key, " size"), *size);
    }
  }

  void Set(std::string_view flag, std::string name, const Value& value) {
    if (value.kind != Kind::kNull)
      config_.Set(flag, path_, {.line = line_, .key = std::move(name)}, value.text);
  }

  void WarnOfUnknownKeys(const Value& map, std::span<const std::string_view> known) {
    for (const Value& value : map.children) {
      if (map.kind == Kind::kMap && !std::ranges::contains(known, value.key)) {
        Warn(absl::StrCat("ignoring the key ", value.key, DidYouMean(value.key, known)));
      }
    }
  }

  void Warn(std::string_view text) {
    config_.warnings.emplace_back(ErrorAt(path_, line_, text).message());
  }

  std::string_view path_;
  int line_;
  Config config_;
};

}  // namespace

absl::StatusOr<Config> LoadColossalAi(const std::string& path, const std::string& python) {
  const auto output = RunForOutput({python, "-B", "-c", std::string(kReader), path}, kTimeout);
  if (!output.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot evaluate ", path, ": ", python, " ", output.status().message()));
  }
  // A wrapper or a sitecustomize may print before the reader starts.
  const auto answer =
      ParseDocument(path, std::string_view(*output).substr(output->rfind('\n') + 1));
  if (!answer.ok()) return answer.status();
  int line = 1;
  if (answer->Find("line") == nullptr || !absl::SimpleAtoi(answer->Find("line")->text, &line)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot evaluate ", path, ": ", python, " gave no answer"));
  }
  if (const Value* error = answer->Find("error")) return ErrorAt(path, line, error->text);
  const Value* parallel = answer->Find("parallel");
  return Reader(path, line).Read(parallel == nullptr ? Value() : *parallel);
}

}  // namespace ptlaunch::config
