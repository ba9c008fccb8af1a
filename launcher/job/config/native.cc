#include "launcher/job/config/native.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/text/text.h"

namespace ptlaunch::config {
namespace {

using Kind = Value::Kind;

std::string Underscored(std::string_view key) { return absl::StrReplaceAll(key, {{"-", "_"}}); }

absl::Status UnknownKey(std::string_view path, const Value& value,
                        std::span<const std::string_view> known) {
  return ErrorAt(path, value.line,
                 absl::StrCat("unknown key ", value.typed_key, DidYouMean(value.key, known)));
}

// Also finds a key that is there twice, where it would be a guess which one was meant.
absl::Status CheckMap(std::string_view path, const Value& map) {
  if (map.kind != Kind::kMap)
    return ErrorAt(path, map.line, absl::StrCat(map.key, " must hold KEY: VALUE pairs"));
  std::map<std::string_view, int> lines;
  for (const Value& child : map.children) {
    if (const auto [first, is_new] = lines.emplace(child.key, child.line); !is_new) {
      return ErrorAt(path, child.line,
                     absl::StrCat(child.key, " is already set on line ", first->second));
    }
  }
  return absl::OkStatus();
}

// The text that the flag would take on a command line.
absl::StatusOr<std::string> FlagText(std::string_view path, const Flag& flag, const Value& value) {
  if (value.kind == Kind::kScalar) return value.text;
  if (value.kind == Kind::kNull) {
    if (flag.name == "event-log-handler") return "null";
    return ErrorAt(path, value.line, absl::StrCat(value.key, " has no value"));
  }
  const bool is_conf = flag.name == "rdzv-conf";
  const bool takes_it = value.kind == Kind::kList ? flag.value_name.contains("LIST")
                                                  : is_conf || flag.value_name == "STREAMS";
  std::vector<std::string> items;
  for (const Value& item : value.children) {
    if (item.kind != Kind::kScalar)
      return ErrorAt(path, item.line, absl::StrCat(value.key, " takes plain values only"));
    items.push_back(value.kind == Kind::kList
                        ? absl::StrReplaceAll(item.text, {{",", ",,"}})
                        : absl::StrCat(Underscored(item.key), is_conf ? "=" : ":", item.text));
  }
  if (!takes_it) return ErrorAt(path, value.line, absl::StrCat(value.key, " takes a single value"));
  return absl::StrJoin(items, ",");
}

absl::Status ReadFlag(std::string_view path, const Value& value, Config& config) {
  const std::string_view name = absl::StripPrefix(value.key, "--");
  const Flag* flag = FindFlag(name);
  if (flag == nullptr || flag->origin == Flag::Origin::kTypedOnly || !flag->Serves(Command::kRun)) {
    std::vector<std::string_view> known = {"version", "nccl"};
    for (const Flag& other : AllFlags()) {
      if (other.origin != Flag::Origin::kTypedOnly && other.Serves(Command::kRun))
        known.push_back(other.name);
    }
    return UnknownKey(path, value, known);
  }
  if (name == "config") return ErrorAt(path, value.line, "a config file cannot name another");
  auto text = FlagText(path, *flag, value);
  if (!text.ok()) return text.status();
  config.Set(name, path, value, *std::move(text));
  return absl::OkStatus();
}

absl::Status ReadNcclGroup(std::string_view path, const Value& group, Config& config) {
  constexpr auto kOptions =
      std::to_array<std::string_view>({"cga-cluster-size", "min-ctas", "max-ctas"});
  if (absl::Status status = CheckMap(path, group); !status.ok()) return status;
  std::map<std::string_view, int64_t> values;
  for (const Value& option : group.children) {
    if (!std::ranges::contains(kOptions, option.key)) return UnknownKey(path, option, kOptions);
    const bool is_cluster = option.key == kOptions[0];
    const int min = is_cluster ? 0 : 1;
    const int max = is_cluster ? 8 : 64;
    int64_t& number = values[option.key];
    if (!ParseInteger(option.text, number) || number < min || number > max) {
      return ErrorAt(path, option.line,
                     absl::StrCat(option.key, " must be a whole number from ", min, " to ", max));
    }
    config.nccl.push_back({Underscored(group.key), Underscored(option.key),
                           static_cast<int>(number), absl::StrCat(path, ":", group.line)});
  }
  if (values.contains("max-ctas") && values["min-ctas"] > values["max-ctas"]) {
    return ErrorAt(path, group.line, "min-ctas is above max-ctas");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> ReadNative(std::string_view path, const Value& root) {
  // First, since a newer format's keys are no misspellings.
  int64_t number = 0;
  if (const Value* version = root.Find("version");
      version != nullptr && (!ParseInteger(version->text, number) || number != kFormatVersion)) {
    return ErrorAt(path, version->line,
                   absl::StrCat("version '", version->text,
                                "' is unknown; this ptlaunch reads version ", kFormatVersion));
  }
  Config config;
  absl::Status status = CheckMap(path, root);
  for (const Value& value : root.children) {
    if (value.key == "nccl") {
      if (value.kind != Kind::kNull) status.Update(CheckMap(path, value));
      for (const Value& group : value.children) status.Update(ReadNcclGroup(path, group, config));
    } else if (value.key != "version") {
      status.Update(ReadFlag(path, value, config));
    }
    if (!status.ok()) return status;
  }
  return config;
}

}  // namespace ptlaunch::config
