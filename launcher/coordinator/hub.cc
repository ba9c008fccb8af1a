#include "launcher/coordinator/hub.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "lib/job/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

// Agents that lost an earlier coordinator dial at least once a second.
constexpr absl::Duration kStartHold = absl::Seconds(2);
// Between jobs' coordinator ids. It leaves room for their survey numbers.
constexpr uint64_t kIdSpacing = uint64_t{1} << 32;
constexpr absl::Duration kMemory = Timeouts().coordinator_away;
constexpr std::string_view kWrongJobToken =
    "the job's token differs; give every node the same --token-file or PTLAUNCH_TOKEN";

}  // namespace

Hub::Hub(HubConfig config) : config_(std::move(config)) {
  if (config_.job)
    jobs_.emplace(config_.job->settings.job_id(),
                  Job{CoordinatorCore(*config_.job), config_.token});
}

std::vector<Effect> Hub::Handle(absl::Duration now, const Event& event) {
  now_ = now;
  if (!started_) started_ = now;
  std::visit([&](const auto& alternative) { On(alternative, event); }, event);
  return std::exchange(effects_, {});
}

void Hub::On(const Tick&, const Event& event) {
  for (auto& [id, job] : jobs_) Pass(id, job, event);
  if (config_.job) return;
  if (now_ >= *started_ + kStartHold) {
    for (const StreamId stream : std::exchange(held_, {})) {
      Send send{stream};
      send.directive.set_probe(true);
      effects_.emplace_back(std::move(send));
    }
  }
  std::erase_if(jobs_, [this](const auto& entry) {
    return now_ - entry.second.empty_since.value_or(now_) >= kMemory;
  });
}

// A stranger is turned away before it has sent a message.
void Hub::On(const StreamOpened& opened, const Event&) {
  if (config_.job && !SameToken(opened.tokens.job, config_.token))
    return Refuse(opened.stream, std::string(kWrongJobToken));
  if (!config_.job && !config_.token.empty() &&
      !SameToken(opened.tokens.coordinator, config_.token)) {
    return Refuse(opened.stream,
                  "the coordinator's token differs; give it with --coordinator-token-file or "
                  "PTLAUNCH_COORDINATOR_TOKEN");
  }
  streams_[opened.stream] = {opened.tokens.job};
}

void Hub::On(const StateReceived& received, const Event& event) {
  const auto found = streams_.find(received.stream);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  const v1::AgentState& state = received.state;
  // An embedded coordinator's core tells a node with another job id what is wrong.
  const std::string& id = config_.job ? config_.job->settings.job_id() : state.settings().job_id();
  if (!stream.job_id) {
    stream.job_id = id;
    stream.agent = state.node().agent_id();
  }
  if (!IsWellFormed(state) || stream.job_id != id || stream.agent != state.node().agent_id()) {
    On(StreamClosed{received.stream}, StreamClosed{received.stream});
    return Refuse(received.stream, "its message is malformed");
  }
  if (Job* job = FindOrStart(id, received, stream.token)) Pass(id, *job, event);
}

Hub::Job* Hub::FindOrStart(const std::string& id, const StateReceived& received,
                           const std::string& token) {
  const v1::AgentState& state = received.state;
  const bool knows_a_job = state.has_ticket() || state.has_spare_of();
  const auto found = jobs_.find(id);
  const uint64_t issuer =
      (state.has_spare_of() ? state.spare_of() : state.ticket()).coordinator_id();
  if (!config_.job && knows_a_job && (issuer - config_.id) % kIdSpacing == 0 &&
      (found == jobs_.end() || issuer != found->second.core.id())) {
    Reject(received.stream, JobEndedMeanwhile());
    return nullptr;
  }
  // A newcomer must not get to fix the token or the settings of a job that is already running.
  if (!knows_a_job && found == jobs_.end() && now_ < *started_ + kStartHold) {
    Send send{received.stream};
    send.directive.mutable_wait()->set_subject("the coordinator");
    send.directive.mutable_wait()->set_detail("it has just started");
    effects_.emplace_back(std::move(send));
    held_.insert(received.stream);
    return nullptr;
  }
  if (found != jobs_.end()) {
    Job& job = found->second;
    const bool same_token = SameToken(token, job.token);
    const bool is_fresh = !knows_a_job && !state.has_leaving() && !state.has_verdict();
    const bool is_next_job =
        !config_.job && is_fresh && job.core.empty() &&
        (job.core.over() || !same_token || FindObjection(job.core.settings(), state));
    if (!is_next_job && same_token) return &job;
    if (!is_next_job) {
      Refuse(received.stream, std::string(kWrongJobToken));
      return nullptr;
    }
    jobs_.erase(found);
  }
  if (!MakeRoom()) {
    Refuse(received.stream,
           absl::StrCat("the coordinator is at its limit of ", Count(config_.max_jobs, "job")));
    return nullptr;
  }
  Config config{.coordinator_id = config_.id + (kIdSpacing * ++jobs_started_),
                .settings = state.settings(),

                .epoch = config_.epoch};
  config.timeouts.lease = absl::Milliseconds(state.node().lease_ms());
  config.timeouts.last_call = absl::Milliseconds(state.policy().last_call_ms());
  config.timeouts.last_lease = absl::Milliseconds(state.policy().last_lease_ms());
  config.timeouts.backoff = absl::Milliseconds(state.policy().backoff_ms());
  return &jobs_.emplace(id, Job{CoordinatorCore(std::move(config)), token}).first->second;
}

bool Hub::MakeRoom() {
  if (std::ssize(jobs_) < config_.max_jobs) return true;
  const auto oldest = std::ranges::min_element(jobs_, {}, [](const auto& entry) {
    return entry.second.empty_since.value_or(absl::InfiniteDuration());
  });
  if (!oldest->second.empty_since) return false;
  jobs_.erase(oldest);
  return true;
}

void Hub::On(const StreamClosed& closed, const Event& event) {
  const auto stream = streams_.extract(closed.stream);
  if (!stream || !stream.mapped().job_id) return;
  if (const auto job = jobs_.find(*stream.mapped().job_id); job != jobs_.end())
    Pass(job->first, job->second, event);
}

void Hub::On(const Command& command, const Event& event) {
  const v1::ControlRequest& request = command.request;
  const bool is_owner = request.key() != 0 && request.key() == config_.owner_key;
  const bool is_admitted =
      config_.job || config_.token.empty() || SameToken(command.tokens.coordinator, config_.token);
  std::vector<decltype(jobs_)::value_type*> chosen;
  for (auto& entry : jobs_) {
    const auto& [id, job] = entry;
    const bool may =
        is_owner || job.core.Has(request.key()) ||
        (is_admitted && !job.token.empty() && SameToken(command.tokens.job, job.token));
    if (may && !job.core.over() && (request.job_id().empty() || request.job_id() == id))
      chosen.push_back(&entry);
  }
  if (chosen.empty() &&
      !(is_owner && request.job_id().empty() && request.action() == v1::ControlRequest::STATUS)) {
    effects_.emplace_back(ErrorReply(command.call,
                                     "there is no such job, or it needs its token (--token-file or "
                                     "PTLAUNCH_TOKEN) or its user on one of its machines"));
  } else if (request.action() == v1::ControlRequest::STATUS) {
    Reply reply{command.call};
    for (const auto* entry : chosen) *reply.reply.add_jobs() = entry->second.core.Status();
    effects_.emplace_back(std::move(reply));
  } else if (chosen.size() > 1) {
    effects_.emplace_back(
        ErrorReply(command.call,
                   absl::StrCat("there are ", chosen.size(), " jobs; choose one with --rdzv-id")));
  } else {
    Pass(chosen[0]->first, chosen[0]->second, event);
  }
}

void Hub::Pass(const std::string& id, Job& job, const Event& event) {
  for (Effect& effect : job.core.Handle(now_, event)) {
    if (const auto* close = std::get_if<CloseStream>(&effect)) streams_.erase(close->stream);
    if (auto* say = std::get_if<Say>(&effect)) {
      if (config_.job && say->log_only) continue;
      if (!config_.job) say->text = absl::StrCat("job ", Printable(id), ": ", say->text);
    }
    effects_.push_back(std::move(effect));
  }
  if (!job.core.empty()) {
    job.empty_since.reset();
  } else if (!job.empty_since) {
    job.empty_since = now_;
  }
}

void Hub::Refuse(StreamId stream, const std::string& reason) {
  Reject(stream, MakeCause(v1::Cause::JOIN_REFUSED, reason));
  // Strangers must not be able to fill the log.
  if (now_ < next_complaint_) return;
  next_complaint_ = now_ + absl::Seconds(10);
  effects_.emplace_back(Say{absl::StrCat("refused a node: ", reason)});
}

void Hub::Reject(StreamId stream, const v1::Cause& cause) {
  Send send{stream};
  *send.directive.mutable_reject() = cause;
  effects_.emplace_back(std::move(send));
  effects_.emplace_back(CloseStream{stream});
  streams_.erase(stream);
}

}  // namespace ptlaunch::coordinator
