#include "launcher/commands/check/transport.h"

#include <glob.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <fstream>
#include <iostream>
#include <regex>
#include <set>
#include <span>

namespace ptlaunch::check {
namespace {

using enum Findings::Level;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// NCCL ignores case in its settings.
bool Is(const std::string& setting, const char* word) {
  return strcasecmp(setting.c_str(), word) == 0;
}

// NCCL_DEBUG_FILE may hold %h for the hostname and %p for the process id.
std::string Expand(const std::string& pattern) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return std::regex_replace(std::regex_replace(pattern, std::regex("%h"), host.data()),
                            std::regex("%p"), std::to_string(getpid()));
}

// The distinct texts that the first group of `pattern` matches, joined by " and ".
std::string Matches(const std::vector<std::string>& lines, const char* pattern) {
  const std::regex expression(pattern);
  std::set<std::string> found;
  for (const std::string& line : lines) {
    if (std::smatch match; std::regex_search(line, match, expression)) found.insert(match[1]);
  }
  std::string joined;
  for (const std::string& text : found) joined += (joined.empty() ? "" : " and ") + text;
  return joined;
}

bool HasActiveRdmaPort() {
  glob_t states{};
  glob("/sys/class/infiniband/*/ports/*/state", 0, nullptr, &states);
  const bool active =
      std::ranges::any_of(std::span(states.gl_pathv, states.gl_pathc), [](const char* path) {
        std::string state;
        std::getline(std::ifstream(path), state);
        return state == "4: ACTIVE";
      });
  globfree(&states);
  return active;
}

// NCCL falls back to TCP in silence when it cannot use the RDMA hardware.
void CheckNetworkChoice(const std::string& network, Findings& findings) {
  constexpr std::string_view kTopic = "between hosts";
  const bool tcp = network == "Socket";
  const bool asked = Variable("NCCL_IB_DISABLE") == "1" || Is(Variable("NCCL_NET"), "Socket");
  const bool fell_back = tcp && !asked && HasActiveRdmaPort();
  findings.Collect(kOk, kTopic, tcp || network.empty() ? "" : "NCCL uses " + network);
  findings.Collect(kNotTested, kTopic, network.empty() ? "NCCL's log names no network" : "");
  findings.Collect(kWarning, kTopic,
                   !tcp || fell_back ? ""
                   : asked ? "NCCL uses TCP sockets, as NCCL_IB_DISABLE or NCCL_NET demands"
                           : "NCCL uses TCP sockets; no InfiniBand or RoCE port is active");
  findings.Collect(kFailed, kTopic,
                   fell_back
                       ? "NCCL fell back to TCP sockets, although an InfiniBand or RoCE port is "
                         "active; check libibverbs, /dev/infiniband and NCCL_IB_HCA"
                       : "");
}

}  // namespace

NcclLog::NcclLog()
    : users_level_(Variable("NCCL_DEBUG")),
      users_file_(Variable("NCCL_DEBUG_FILE")),
      path_(std::format("/proc/self/fd/{}", memfd_create("nccl-log", MFD_CLOEXEC))) {
  if (!Is(users_level_, "TRACE")) setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_FILE", path_.c_str(), 1);
  // The lines that name transports belong to the subsystem INIT. A leading ^ excludes subsystems.
  if (const std::string chosen = Variable("NCCL_DEBUG_SUBSYS"); !chosen.empty() && chosen[0] != '^')
    setenv("NCCL_DEBUG_SUBSYS", (chosen + ",INIT").c_str(), 1);
}

NcclLog::~NcclLog() {
  if (users_level_.empty()) return;
  const bool wants_all = Is(users_level_, "INFO") || Is(users_level_, "TRACE");
  std::ofstream file(Expand(users_file_));
  for (const std::string& line : Lines()) {
    if (wants_all || line.contains("NCCL WARN"))
      (file.is_open() ? file : std::cout) << line + '\n' << std::flush;
  }
}

std::vector<std::string> NcclLog::Lines() const {
  std::vector<std::string> lines;
  std::ifstream file(path_);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

// The lines read like "Using network IB" and "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM".
void CheckTransport(const NcclLog& log, Findings& findings) {
  const std::vector<std::string> lines = log.Lines();
  const std::string local = Matches(lines, " via (P2P|SHM)/");
  findings.Collect(kOk, "within hosts", local.empty() ? "" : "NCCL uses " + local);
  // Ranks of one host use the network too if NCCL_HOSTID sets them apart.
  const int own_network_links = Matches(lines, " via (NET)/").empty() ? 0 : 1;
  const bool uses_network =
      std::ranges::contains(findings.world().HostAllGather(own_network_links), 1) ||
      std::ranges::count(findings.hosts(), findings.hosts().front()) < findings.world().size();
  if (uses_network) CheckNetworkChoice(Matches(lines, "NCCL INFO Using network (.+)"), findings);
}

}  // namespace ptlaunch::check
