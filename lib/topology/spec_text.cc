#include "lib/topology/spec_text.h"

#include <array>
#include <charconv>
#include <utility>

namespace ptlaunch::topology {
namespace {

constexpr auto kNumbers = std::to_array<std::pair<std::string_view, int Spec::*>>({
    {"tp", &Spec::tp},
    {"pp", &Spec::pp},
    {"cp", &Spec::cp},
    {"ep", &Spec::ep},
    {"dp", &Spec::dp},
    {"tp_depth", &Spec::tp_depth},
    {"virtual_pp", &Spec::virtual_pp},
    {"mics_shard_size", &Spec::mics_shard_size},
});
constexpr auto kTexts = std::to_array<std::pair<std::string_view, std::string Spec::*>>(
    {{"order", &Spec::order}, {"tp_mode", &Spec::tp_mode}});

}  // namespace

Pairs ToPairs(const Spec& spec) {
  const Spec defaults;
  Pairs pairs;
  for (const auto& [key, member] : kNumbers) {
    if (spec.*member != defaults.*member) pairs.emplace(key, std::to_string(spec.*member));
  }
  for (const auto& [key, member] : kTexts) {
    if (spec.*member != defaults.*member) pairs.emplace(key, spec.*member);
  }
  if (spec.mics_hierarchical) pairs["mics_hierarchical"] = "1";
  if (spec.seed) pairs["seed"] = std::to_string(*spec.seed);
  return pairs;
}

Result<Spec> TakeSpec(Pairs& pairs) {
  Spec spec;
  std::optional<Error> error;
  const auto take = [&](std::string_view key, auto& number) {
    const auto entry = pairs.extract(std::string(key));
    if (!entry) return false;
    const std::string& text = entry.mapped();
    const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (code != std::errc() || *end != 0)
      error = Error{entry.key(), entry.key() + "=" + text + " is not a whole number"};
    return true;
  };
  for (const auto& [key, member] : kNumbers) take(key, spec.*member);
  for (const auto& [key, member] : kTexts) {
    if (const auto entry = pairs.extract(std::string(key))) spec.*member = entry.mapped();
  }
  if (int on = 0; take("mics_hierarchical", on)) spec.mics_hierarchical = on != 0;
  if (int64_t seed = 0; take("seed", seed)) spec.seed = seed;
  if (error) return std::unexpected(*error);
  return spec;
}

}  // namespace ptlaunch::topology
