#include "launcher/commands/control.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "launcher/commands/slurm_relay.h"
#include "launcher/flags/commands.h"
#include "launcher/flags/endpoint.h"
#include "launcher/status/handle.h"
#include "launcher/status/views.h"
#include "lib/failure/diagnosis.h"
#include "lib/failure/json.h"
#include "lib/failure/stacks.h"
#include "lib/text/text.h"

namespace ptlaunch::control {
namespace {

struct Found {
  // For each job, a way to reach it.
  std::vector<v1::Handle> handles;
  std::vector<v1::JobStatus> jobs;
};

// Where to look for jobs. With neither, all of the user's jobs on this machine.
struct Target {
  std::optional<HostPort> address;
  std::string slurm_job_id;
};

absl::StatusOr<Target> ParseTarget(const std::string& text) {
  if (IsSlurmJobId(text)) return Target{.slurm_job_id = text};
  const auto endpoint = ParseEndpoint(text);
  if (!endpoint || endpoint->port.value_or(0) == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        text,
        ": expected HOST:PORT or a SLURM job id; to choose a job by its own id, use --rdzv-id"));
  }
  return Target{HostPort{endpoint->host, *endpoint->port}};
}

// A local handle is used only towards its own coordinator, so its key cannot leak to another
// address.
absl::StatusOr<std::vector<v1::Handle>> HandlesFor(const Target& where, const TlsFiles& tls) {
  std::vector<v1::Handle> handles = FindHandles(where.slurm_job_id);
  const std::optional<HostPort>& target = where.address;
  if (!target) return handles;
  const auto addresses = Resolve(target->host);
  if (!addresses.ok()) return addresses.status();
  const bool is_here = std::ranges::any_of(*addresses, IsOwnAddress);
  std::erase_if(handles, [&](const v1::Handle& handle) {
    return handle.port() != target->port || !(std::ranges::contains(*addresses, handle.address()) ||
                                              (is_here && IsOwnAddress(handle.address())));
  });
  for (const std::string& address : *addresses) {
    v1::Handle& handle = handles.emplace_back();
    handle.set_address(address);
    handle.set_port(target->port);
    handle.set_tls_cert(tls.cert);
    handle.set_tls_key(tls.key);
    handle.set_tls_ca(tls.ca);
  }
  return handles;
}

absl::StatusOr<Found> FindJobs(const Target& target, const std::string& job_id,
                               const Credentials& credentials) {
  const auto handles = HandlesFor(target, credentials.tls);
  if (!handles.ok()) return handles.status();
  Found found;
  absl::Status error;
  bool answered = false;
  std::set<std::tuple<std::string, int, std::string>> seen;
  for (const v1::Handle& handle : *handles) {
    const auto key = [&](const std::string& id) {
      return std::tuple(target.address || IsOwnAddress(handle.address()) ? "" : handle.address(),
                        handle.port(), id);
    };
    const bool is_agent = !handle.job_id().empty();
    if (is_agent &&
        (seen.contains(key(handle.job_id())) || (!job_id.empty() && handle.job_id() != job_id)))
      continue;
    v1::ControlRequest request;
    request.set_job_id(job_id);
    auto reply = Ask(handle, handle.key() == 0 ? credentials.tokens : Tokens(), request);
    if (!reply.ok() && is_agent) {
      v1::JobStatus& job = *reply.emplace().add_jobs();
      job.mutable_settings()->set_job_id(handle.job_id());
      job.set_phase("out of contact");
      job.set_waiting_for(handle.waiting_for().empty() ? "the coordinator" : handle.waiting_for());
    }
    if (!reply.ok()) {
      if (error.ok() || absl::IsFailedPrecondition(reply.status())) error = reply.status();
      continue;
    }
    answered = true;
    for (const v1::JobStatus& job : reply->jobs()) {
      if (!seen.insert(key(job.settings().job_id())).second) continue;
      found.jobs.push_back(job);
      found.handles.emplace_back(handle).set_job_id(job.settings().job_id());
    }
  }
  if (!answered && !error.ok()) return error;
  return found;
}

absl::Status NoSuchJob(const Target& target) {
  if (!target.slurm_job_id.empty())
    return absl::NotFoundError(
        absl::StrCat("SLURM job ", target.slurm_job_id, " runs no such ptlaunch job"));
  return absl::NotFoundError(
      target.address ? "it has no such job"
                     : "you have no such job on this machine; give its coordinator's HOST:PORT, or "
                       "its SLURM job id");
}

// Only a plain number can name the handles of a SLURM job on this machine.
bool NeedsRelay(const std::string& slurm_job_id) {
  return !slurm_job_id.empty() && !WasRelayed() &&
         (!std::ranges::all_of(slurm_job_id, absl::ascii_isdigit) ||
          FindHandles(slurm_job_id).empty());
}

absl::Status Relay(Command command, FlagReader& flags, const Target& target,
                   const std::string& node) {
  RelayedCommand relayed{
      .name = std::string(std::ranges::find(AllCommands(), command, &CommandInfo::command)->name),
      .slurm_job_id = target.slurm_job_id,
      .rdzv_id = flags.Text("rdzv-id"),
      .needs_terminal = flags.Switch("watch") && isatty(STDOUT_FILENO) == 1};
  if (command == Command::kDrain) relayed.arguments.push_back(node);
  for (const std::string_view flag : {"json", "watch", "force"}) {
    if (flags.Switch(flag)) relayed.arguments.push_back(absl::StrCat("--", flag));
  }
  return RelayThroughSlurm(relayed);
}

absl::Status ShowStatus(const Target& target, FlagReader& flags, const Credentials& credentials) {
  const bool watch = flags.Switch("watch");
  for (;; absl::SleepFor(absl::Seconds(1))) {
    const auto found = FindJobs(target, flags.Text("rdzv-id"), credentials);
    if (!found.ok()) return found.status();
    const bool json = flags.Switch("json");
    if (found->jobs.empty() && !target.slurm_job_id.empty() && !json) return NoSuchJob(target);
    const std::string_view before =
        watch && !json && isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[2J" : "";
    absl::Status status =
        WriteAll(STDOUT_FILENO,
                 absl::StrCat(before, json ? RenderJson(found->jobs) : RenderTable(found->jobs)));
    if (!watch || !status.ok()) return status;
  }
}

}  // namespace

absl::Status RunCommand(Command command, FlagReader& flags, std::vector<std::string> arguments,
                        const Credentials& credentials) {
  v1::ControlRequest request;
  if (command == Command::kDrain) {
    if (arguments.empty())
      return absl::InvalidArgumentError("drain needs a hostname or a node rank");
    // The node may come first. A node rank looks like a SLURM job id, but not like an address.
    if (arguments.size() == 2 &&
        (!ParseTarget(arguments.front()).ok() ||
         (IsSlurmJobId(arguments.front()) && arguments.back().contains(':'))))
      std::ranges::reverse(arguments);
    request.set_node(arguments.back());
    request.set_force(flags.Switch("force"));
    arguments.pop_back();
  }
  if (arguments.size() > 1)
    return absl::InvalidArgumentError(
        absl::StrCat("unexpected argument ", arguments.back(), "; see --help"));
  Target target;
  if (!arguments.empty()) {
    const auto parsed = ParseTarget(arguments.front());
    if (!parsed.ok()) return parsed.status();
    target = *parsed;
  }
  if (NeedsRelay(target.slurm_job_id)) return Relay(command, flags, target, request.node());
  if (command == Command::kStatus) return ShowStatus(target, flags, credentials);

  const auto found = FindJobs(target, flags.Text("rdzv-id"), credentials);
  if (!found.ok()) return found.status();
  if (found->jobs.empty()) return NoSuchJob(target);
  if (found->jobs.size() > 1) {
    const auto describe = [](std::string* out, const v1::Handle& handle) {
      absl::StrAppend(out, handle.job_id(), " at ",
                      HostPort{handle.address(), handle.port()}.ToString());
    };
    return absl::InvalidArgumentError(absl::StrCat("there are ", found->jobs.size(),
                                                   " jobs; choose one by --rdzv-id or address: ",
                                                   absl::StrJoin(found->handles, ", ", describe)));
  }
  request.set_action(command == Command::kStacks  ? v1::ControlRequest::STACKS
                     : command == Command::kDrain ? v1::ControlRequest::DRAIN
                                                  : v1::ControlRequest::STOP);
  const v1::Handle& handle = found->handles.front();
  const auto reply = Ask(handle, handle.key() == 0 ? credentials.tokens : Tokens(), request);
  if (!reply.ok()) return reply.status();
  if (command != Command::kStacks) return WriteAll(STDOUT_FILENO, Printable(reply->text()) + "\n");
  const v1::Diagnosis& diagnosis = reply->diagnosis();
  if (!flags.Switch("json")) {
    const std::string verdict = NameOf(diagnosis.finding());
    const std::string groups = DescribeGroups(diagnosis);
    return WriteAll(STDOUT_FILENO,
                    absl::StrCat("If the job is hung: ", Printable(diagnosis.conclusion()),
                                 verdict.empty() ? "" : " (verdict: " + verdict + ")",
                                 ". Stacks, innermost first:", DescribeStacks(diagnosis, 200),
                                 groups.empty() ? "" : "\nCollectives:", groups, "\n"));
  }
  Json json = {{"version", 1}};
  json.update(ToJson(diagnosis));
  return WriteAll(STDOUT_FILENO, Dump(json));
}

}  // namespace ptlaunch::control
