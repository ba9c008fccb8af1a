#include "launcher/commands/check/findings.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <format>
#include <map>
#include <print>
#include <set>

namespace ptlaunch::check {

Findings::Findings(Group world) : world_(world) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  hosts_ = Gather(name.data());
}

std::vector<std::string> Findings::Gather(std::string_view own) const {
  own = own.substr(0, 300);
  const size_t width = std::ranges::max(world_.HostAllGather(static_cast<uint16_t>(own.size())));
  std::vector<std::string> texts(world_.size());
  if (width == 0) return texts;
  std::string padded(own);
  std::ranges::replace_if(padded, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  padded.resize(width);
  std::string all(width * texts.size(), 0);
  if (ptlaunch_host_all_gather(world_.handle(), padded.data(), all.data(), width) != 0)
    throw Error(ptlaunch_last_error());
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    const std::string_view text = std::string_view(all).substr(rank * width, width);
    texts[rank] = text.substr(0, text.find('\0'));
  }
  return texts;
}

bool Findings::Collect(Level level, std::string_view topic, std::string_view own) {
  std::map<std::string, std::vector<int>> ranks_by_text;
  int rank = 0;
  for (const std::string& text : Gather(own)) ranks_by_text[text].push_back(rank++);
  ranks_by_text.erase("");
  for (const auto& [text, ranks] : ranks_by_text)
    Print(level, topic, std::format("{} [{}]", text, NameHosts(ranks)));
  return !ranks_by_text.empty();
}

void Findings::Print(Level level, std::string_view topic, std::string_view text) {
  constexpr auto kLabels =
      std::to_array<std::string_view>({"ok", "not tested", "warning", "FAILED"});
  ++counts_[static_cast<int>(level)];
  if (!world_.is_first()) return;
  std::println("{:<10}  {:<18}  {}", kLabels[static_cast<int>(level)], topic, text);
  std::fflush(stdout);
}

std::string Findings::NameHosts(const std::vector<int>& ranks) const {
  constexpr size_t kMostNames = 8;
  std::set<std::string_view> seen;
  std::string names;
  for (const int rank : ranks) {
    if (seen.insert(hosts_[rank]).second && seen.size() <= kMostNames)
      names += (names.empty() ? "" : ", ") + hosts_[rank];
  }
  return seen.size() > kMostNames ? std::format("{} and {} more", names, seen.size() - kMostNames)
                                  : names;
}

int Findings::Finish() const {
  const auto& [passed, untested, warnings, failed] = counts_;
  if (world_.is_first()) {
    std::println("\n{} ok, {} failed, {} with a warning, {} not tested", passed, failed, warnings,
                 untested);
    std::fflush(stdout);
  }
  world_.Barrier();  // A rank that fails stops the others.
  if (failed == 0 || !world_.is_first()) return 0;
  std::println(stderr, "the cluster failed {} of the checks", failed);
  return 1;
}

std::string ErrorOf(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace ptlaunch::check
