#include "launcher/job/config/deepspeed.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/text/text.h"
#include "lib/topology/spec.h"

namespace ptlaunch::config {
namespace {

constexpr std::string_view kZero = "zero-optimization";
constexpr auto kMicsKeys =
    std::to_array<std::string_view>({"mics-shard-size", "mics-hierarchical-params-gather"});

// Hugging Face's Trainer fills in "auto" later, and never with a MiCS setting of its own.
const Value* FindSet(const Value& zero, std::string_view key) {
  const Value* value = zero.Find(key);
  const bool unset = value == nullptr || value->kind == Value::Kind::kNull ||
                     absl::EqualsIgnoreCase(value->text, "auto");
  return unset ? nullptr : value;
}

}  // namespace

bool IsDeepSpeed(const Value& root) {
  constexpr auto kTypical =
      std::to_array<std::string_view>({kZero, "train-batch-size", "train-micro-batch-size-per-gpu",
                                       "gradient-accumulation-steps", "fp16", "bf16", "optimizer"});
  const auto is_typical = [&](const Value& value) {
    return std::ranges::contains(kTypical, value.key);
  };
  // With one of our keys beside it, a stray key must be refused, or ours would be dropped unseen.
  const auto is_ours = [](const Value& value) {
    return value.key == "nccl" || (value.key != "seed" && FindFlag(value.key) != nullptr);
  };
  return std::ranges::any_of(root.children, is_typical) &&
         std::ranges::none_of(root.children, is_ours);
}

absl::StatusOr<Config> ReadDeepSpeed(std::string_view path, const Value& root) {
  const Value none;
  const Value& zero = root.Find(kZero) == nullptr ? none : *root.Find(kZero);
  for (const Value& value : root.children) {
    if (value.key.starts_with("mics"))
      return ErrorAt(path, value.line, absl::StrCat(value.key, " belongs under zero_optimization"));
  }
  for (const Value& value : zero.children) {
    if (value.key.starts_with("mics") && !std::ranges::contains(kMicsKeys, value.key)) {
      return ErrorAt(
          path, value.line,
          absl::StrCat("unknown key ", value.typed_key, DidYouMean(value.key, kMicsKeys)));
    }
  }

  Config config;
  const Value* size = FindSet(zero, kMicsKeys[0]);
  if (const Value* hierarchical = FindSet(zero, kMicsKeys[1]))
    config.Set("mics-hierarchical", path, *hierarchical, hierarchical->text);
  // With DeepSpeed's default of -1 it builds no hierarchy, and needs no particular stage.
  int64_t shards = 0;
  const bool is_default =
      size == nullptr || (ParseInteger(size->text, shards) && shards == topology::kWholeAxis);
  if (is_default) config.with_given_shard_size = std::exchange(config.flags, {});
  if (size == nullptr) {
    config.warnings.push_back(
        absl::StrCat(path, " is a DeepSpeed config that gives no mics_shard_size"));
  } else {
    config.Set("mics-shard-size", path, *size, size->text);
  }
  if (is_default) return config;

  if (const Value* stage = FindSet(zero, "stage")) {
    if (int64_t number = 0; !ParseInteger(stage->text, number) || number != 3) {
      return ErrorAt(path, stage->line, absl::StrCat("MiCS needs stage 3, not ", stage->text));
    }
  }
  return config;
}

}  // namespace ptlaunch::config
