#include "launcher/job/describe_rendezvous.h"

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/flags/endpoint.h"
#include "launcher/flags/node_count.h"

namespace ptlaunch {
namespace {

constexpr int kStaticPort = 29500;

bool ReadIsStatic(FlagReader& flags) {
  const std::string backend = absl::AsciiStrToLower(flags.Text("rdzv-backend", "static"));
  if (backend != "static" && backend != "c10d") {
    flags.Refuse("rdzv-backend",
                 "ptlaunch has its own coordinator and loads no etcd or plug-in backend; use "
                 "--rdzv-backend c10d with one of the job's nodes as --rdzv-endpoint");
  }
  return backend == "static";
}

Endpoint ReadEndpoint(FlagReader& flags, bool is_static) {
  const std::string text(absl::StripAsciiWhitespace(flags.Text("rdzv-endpoint")));
  Endpoint endpoint{"localhost"};
  if (!text.empty()) {
    endpoint = ParseEndpoint(flags, "rdzv-endpoint", text);
  } else if (is_static) {
    endpoint.host = CheckedHost(flags, "master-addr", flags.Text("master-addr", kLoopbackAddress));
  } else if (flags.Has("master-addr")) {
    flags.WarnAbout("master-addr", "ignored by the c10d backend, which takes --rdzv-endpoint");
  }
  if (is_static && !endpoint.port && flags.Has("master-port")) {
    endpoint.port = flags.Integer("master-port", 0, 0, kMaxPort);
  }
  return endpoint;
}

StringMap ParseConf(FlagReader& flags) {
  StringMap conf;
  const std::string text = flags.Text("rdzv-conf");
  for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    auto [key, value] =
        std::pair<std::string, std::string>(absl::StrSplit(item, absl::MaxSplits('=', 1)));
    absl::StripAsciiWhitespace(&key);
    absl::StripAsciiWhitespace(&value);
    if (key.empty() || value.empty()) flags.Refuse("rdzv-conf", "expected KEY=VALUE,KEY=VALUE");
    conf[key] = value;
  }
  return conf;
}

void ReadConf(FlagReader& flags, Rendezvous& rendezvous, Timeouts& timeouts) {
  static constexpr auto kKeys = std::to_array<std::string_view>({
      "timeout",
      "join_timeout",
      "last_call_timeout",
      "keep_alive_interval",
      "keep_alive_max_attempt",
      "is_host",
      "coordinator_timeout",
      // These tune the store through which torchrun's agents talk, and ptlaunch's do not use one.
      "close_timeout",
      "heartbeat_timeout",
      "read_timeout",
      "store_type",
  });
  const StringMap conf = ParseConf(flags);
  for (const auto& [key, value] : conf) {
    if (std::ranges::contains(kKeys, key)) continue;

    flags.Warn(absl::StrCat("--rdzv-conf: ignoring the unknown key ", key, DidYouMean(key, kKeys)));
  }
  const auto read = [&](std::string_view key, auto parse, auto& value, std::string_view expected) {
    const auto entry = conf.find(key);
    if (entry != conf.end() && !parse(entry->second, value)) {
      flags.Refuse("rdzv-conf", absl::StrCat(key, " must be ", expected));
    }
    return entry != conf.end();
  };
  constexpr std::string_view kSeconds = "a number of seconds";
  if (rendezvous.static_ranks) {
    timeouts.join = absl::Seconds(900);
    read("timeout", ParseSeconds, timeouts.join, kSeconds);
  } else if (conf.contains("timeout")) {
    flags.Warn("--rdzv-conf: timeout is for the static backend; c10d takes join_timeout");
  }
  read("join_timeout", ParseSeconds, timeouts.join, kSeconds);
  timeouts.login = timeouts.join;
  read("last_call_timeout", ParseSeconds, timeouts.last_call, kSeconds);
  read("keep_alive_interval", ParseSeconds, timeouts.heartbeat, kSeconds);
  read("coordinator_timeout", ParseSeconds, timeouts.coordinator_away, kSeconds);
  int attempts = 3;
  read(
      "keep_alive_max_attempt",
      [](std::string_view text, int& count) { return absl::SimpleAtoi(text, &count) && count > 0; },
      attempts, "a whole number above 0");
  timeouts.lease = std::max(timeouts.heartbeat * attempts, absl::Seconds(1));
  timeouts.heartbeat = std::min(timeouts.heartbeat, timeouts.lease / 3);
  timeouts.last_lease = std::max(timeouts.last_lease, timeouts.lease);
  if (bool is_host = false; read("is_host", ParseSwitch, is_host, "true or false")) {
    rendezvous.is_host = is_host;
  }
}

Rendezvous JoinCoordinator(FlagReader& flags, Rendezvous rendezvous, Timeouts& timeouts) {
  if (flags.Switch("standalone")) flags.Refuse("coordinator", "it cannot go with --standalone");
  ReadConf(flags, rendezvous, timeouts);
  const Endpoint endpoint = ParseEndpoint(flags, "coordinator", flags.Text("coordinator"));
  rendezvous.endpoint = {endpoint.host, endpoint.port.value_or(kC10dPort)};
  rendezvous.uses_daemon = true;
  rendezvous.is_host = false;
  rendezvous.node_rank = flags.Integer("node-rank", 0, INT_MIN, INT_MAX);
  rendezvous.job_id = flags.Text("rdzv-id");
  if (rendezvous.job_id.empty())
    flags.Refuse("coordinator", "it serves many jobs, so name this one with --rdzv-id");
  if (!flags.Text("local-addr").empty())
    rendezvous.local_addr = CheckedHost(flags, "local-addr", flags.Text("local-addr"));
  return rendezvous;
}

// The job serves the host that its flags name if that is this machine, and otherwise loopback.
void ServeOneNode(const FlagReader& flags, const Machine& machine, int port,
                  Rendezvous& rendezvous) {
  rendezvous.endpoint = {machine.named_address.value_or(std::string(kLoopbackAddress)), port};
  rendezvous.local_addr.clear();
  // Under torch 2.16, a script that dials tcp://NAME:PORT starts a store of its own on that
  // port, unless MASTER_ADDR is the very same text.
  const std::string host = HostOfOneNode(flags);
  if (machine.named_address && !ParseAddress(host) &&
      (rendezvous.static_ranks || host != "localhost"))
    rendezvous.master_name = host;
}

}  // namespace

std::string HostOfOneNode(const FlagReader& given) {
  FlagReader flags(given.values());  // DescribeRendezvous reports the mistakes.
  if (ReadNodeCount(flags).value_or(NodeCount()).max > 1 || flags.Has("coordinator")) return "";
  const bool standalone = flags.Switch("standalone");
  const bool is_static = !standalone && ReadIsStatic(flags);
  const bool has_endpoint = !flags.Text("rdzv-endpoint").empty();
  const bool uses_endpoint = is_static ? has_endpoint || flags.Has("master-addr")
                                       : has_endpoint && !standalone && !flags.Has("local-addr");
  if (uses_endpoint) {
    // IPv6's loopback address would not fit into tcp://ADDR:PORT. Only the static mode promises to
    // hand the address on.
    const std::string host = ReadEndpoint(flags, is_static).host;
    return !is_static && ParseAddress(host) == "::1" ? "" : host;
  }
  return flags.Has("local-addr") ? CheckedHost(flags, "local-addr", flags.Text("local-addr")) : "";
}

Rendezvous DescribeRendezvous(FlagReader& flags, const Machine& machine, Timeouts& timeouts) {
  const NodeCount nodes = ReadNodeCount(flags).value_or(NodeCount());
  Rendezvous rendezvous{.min_nodes = nodes.min, .max_nodes = nodes.max};
  if (flags.Has("coordinator")) return JoinCoordinator(flags, rendezvous, timeouts);
  rendezvous.among_others = machine.arrangement.among_others;
  bool standalone = flags.Switch("standalone");
  if (standalone && rendezvous.min_nodes > 1) {
    flags.Refuse("nnodes", "--standalone runs one node; leave out one of the two");
  }
  rendezvous.static_ranks = !standalone && ReadIsStatic(flags);
  standalone |= rendezvous.static_ranks && rendezvous.one_node() &&
                flags.Text("rdzv-endpoint").empty() && !flags.Has("master-port");
  ReadConf(flags, rendezvous, timeouts);
  if (standalone || rendezvous.one_node()) timeouts.join = Timeouts().join;  // It waits for nobody.
  rendezvous.node_rank = flags.Integer("node-rank", 0, INT_MIN, INT_MAX);
  if (standalone) {
    if (rendezvous.node_rank != 0)
      flags.WarnAbout("node-rank", "ignored, since the job has one node");
    Rendezvous alone{.job_id = machine.fresh_uuid};
    ServeOneNode(flags, machine, 0, alone);
    return alone;
  }

  rendezvous.job_id = flags.Text("rdzv-id", "none");
  if (rendezvous.job_id.empty()) rendezvous.job_id = machine.fresh_uuid;
  if (!flags.Text("local-addr").empty()) {
    rendezvous.local_addr = CheckedHost(flags, "local-addr", flags.Text("local-addr"));
  }
  if (rendezvous.static_ranks) {
    rendezvous.min_nodes = rendezvous.max_nodes;
    rendezvous.is_host = rendezvous.node_rank == 0;
    if (rendezvous.node_rank < 0 || rendezvous.node_rank >= rendezvous.max_nodes) {
      flags.Refuse("node-rank", absl::StrCat("out of range: --nnodes ", rendezvous.max_nodes,
                                             " has node ranks 0 to ", rendezvous.max_nodes - 1));
    }
  }

  const Endpoint endpoint = ReadEndpoint(flags, rendezvous.static_ranks);
  rendezvous.fixed_store_port = endpoint.port.value_or(0) != 0;
  if (machine.arrangement.is_host) rendezvous.is_host = machine.arrangement.is_host;
  if (rendezvous.one_node()) {
    ServeOneNode(flags, machine, endpoint.port.value_or(0), rendezvous);
    // Under c10d, torchrun's jobs share an endpoint, and their workers do not use its port.
    rendezvous.port_is_optional = !rendezvous.static_ranks;
    return rendezvous;
  }
  rendezvous.endpoint = {endpoint.host,
                         endpoint.port.value_or(rendezvous.static_ranks ? kStaticPort : kC10dPort)};
  if (rendezvous.static_ranks && !ParseAddress(endpoint.host))
    rendezvous.master_name = endpoint.host;
  rendezvous.port_choices = machine.arrangement.port_choices;
  if (!rendezvous.static_ranks) rendezvous.total_nodes = machine.arrangement.total_nodes;
  if (rendezvous.port_choices > 1) rendezvous.fixed_store_port = false;
  if (rendezvous.endpoint.port == 0) {
    flags.Fail("port 0 picks any free port, which other nodes cannot know; name a port");
  }
  return rendezvous;
}

}  // namespace ptlaunch
