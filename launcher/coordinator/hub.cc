#include "launcher/coordinator/hub.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "lib/failure/cause.h"
#include "lib/job/guards.h"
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
  if (!config_.job) return;
  jobs_.emplace(config_.job->settings.job_id(), Job{CoordinatorCore(*config_.job), config_.token});
  tenure_.emplace(*config_.job);
}

std::vector<Effect> Hub::Handle(absl::Duration now, const Event& event) {
  now_ = now;
  if (!started_) started_ = now;
  std::visit([&](const auto& alternative) { On(alternative, event); }, event);
  return std::exchange(effects_, {});
}

void Hub::Reopen(HubConfig config) {
  Hub next(std::move(config));
  next.streams_ = std::move(streams_);
  *this = std::move(next);
}

std::optional<v1::Claim> Hub::claim() const {
  const JobState& job = jobs_.begin()->second.core.job();
  if (tenure_->phase() == Tenure::Phase::kSteppedDown || job.outcome ||
      job.successors.said_goodbye())
    return std::nullopt;
  return tenure_->ClaimFor(job);
}

// The claim may have grown stronger while it travelled, and is then put again.
std::vector<Effect> Hub::Yield(const v1::Claim& beaten, const v1::Place& winner) {
  const std::optional<v1::Claim> present = claim();
  return present && StrengthOf(*present) <= StrengthOf(beaten) ? StepDown(winner)
                                                               : std::vector<Effect>();
}

std::vector<Effect> Hub::StepDown(const v1::Place& winner) {
  std::vector<Effect> effects = jobs_.begin()->second.core.Abdicate();
  tenure_->StepDown(winner);
  // In order, so that a run can be replayed.
  for (const auto& [id, stream] : std::map(streams_.begin(), streams_.end())) {
    effects.emplace_back(tenure_->Redirect(id, stream.dialled));
    effects.emplace_back(CloseStream{id});
  }
  streams_.clear();
  return effects;
}

// Whoever could join the job may also claim it.
void Hub::TakeClaim(const Command& command) {
  const v1::ControlRequest& request = command.request;
  if (!config_.job || config_.is_closed || config_.job->settings.static_ranks() ||
      request.job_id() != config_.job->settings.job_id() ||
      !SameToken(command.tokens.job, config_.token)) {
    effects_.emplace_back(ErrorReply(command.call, "there is no such job"));
    return;
  }
  const Tenure::Contest contest =
      tenure_->Compare(jobs_.begin()->second.core.job(), request.claim());
  Reply reply{command.call};
  reply.reply.set_prevails(contest == Tenure::Contest::kWon);
  effects_.emplace_back(std::move(reply));
  if (contest == Tenure::Contest::kLost) Emit(StepDown(request.claim().place()));
}

void Hub::Emit(std::vector<Effect> effects) {
  for (Effect& effect : effects) {
    if (const auto* close = std::get_if<CloseStream>(&effect)) streams_.erase(close->stream);
    effects_.push_back(std::move(effect));
  }
}

void Hub::On(const Tick&, const Event& event) {
  if (!in_office()) return Emit(tenure_->Expire(now_));
  for (auto& [id, job] : jobs_) Pass(job, job.core.Handle(now_, event));
  if (config_.job) return;
  if (now_ >= *started_ + kStartHold) AskAgain(held_, /*vouched_for=*/false);
  std::erase_if(jobs_, [this](const auto& entry) {
    return now_ - entry.second.empty_since.value_or(now_) >= kMemory;
  });
}

// A stranger is turned away before it has sent a message.
void Hub::On(const StreamOpened& opened, const Event&) {
  if (config_.is_closed && !opened.in_process) {
    return Refuse(opened.stream,
                  "the job on this port was started for one machine alone; another job needs a "
                  "port of its own");
  }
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
    stream.agent = IdOf(state);
  }
  if (!IsWellFormed(state) || stream.job_id != id || stream.agent != IdOf(state)) {
    On(StreamClosed{received.stream}, StreamClosed{received.stream});
    return Refuse(received.stream, "its message is malformed");
  }
  stream.dialled = state.route().coordinator_address();
  if (!in_office()) return Emit(tenure_->Answer(now_, received));
  Job* job = Route(received, stream);
  if (job == nullptr) return;
  Pass(*job, job->core.Handle(now_, event));
  if (!job->applicants.empty() && job->core.Vouches(IdOf(state)))
    AskAgain(job->applicants, /*vouched_for=*/true);
}

std::vector<Hub::Job*> Hub::RunsOf(const std::string& id) {
  std::vector<Job*> runs;
  for (auto [entry, end] = jobs_.equal_range(id); entry != end; ++entry)
    runs.push_back(&entry->second);
  std::ranges::reverse(runs);
  return runs;
}

Hub::Job* Hub::Route(const StateReceived& received, Stream& stream) {
  if (config_.job) return &jobs_.begin()->second;
  for (Job* job : RunsOf(*stream.job_id)) {
    if (job->core.Has(stream.agent) && SameToken(stream.token, job->token)) return job;
  }
  return NewestTicket(received.state) == nullptr ? RouteNewNode(received, stream)
                                                 : RouteReturningNode(received, stream);
}

// The node has been part of a run. After a restart of this daemon, nodes of the live run and nodes
// that are left over from earlier runs return in any order, and the latest run must win.
Hub::Job* Hub::RouteReturningNode(const StateReceived& received, const Stream& stream) {
  const v1::AgentState& state = received.state;
  const std::vector<Job*> runs = RunsOf(*stream.job_id);
  const auto has_token = [&](const Job* job) { return SameToken(stream.token, job->token); };
  for (Job* job : runs | std::views::filter(has_token)) {
    if (job->core.job().run.OrderOf(state) == RunOrder::kSame) return job;
  }
  const bool ran_under_this_daemon =
      (NewestTicket(state)->coordinator_id() - config_.id) % kIdSpacing == 0;
  if (ran_under_this_daemon || std::ranges::any_of(runs, [&](const Job* job) {
        return job->core.job().run.OrderOf(state) == RunOrder::kEarlier;
      })) {
    Reject(received.stream, JobEndedMeanwhile());
    return nullptr;
  }
  Job* forming = nullptr;
  for (Job* job : runs | std::views::filter(has_token)) {
    if (job->core.job().run.last_started()) {
      Pass(*job, job->core.Supersede(now_));
    } else if (!job->core.finished() && !FindObjection(job->core.settings(), state)) {
      forming = job;
    }
  }
  return forming != nullptr ? forming : StartJob(received, stream);
}

// The node has never been part of a run. If a job has its id, the node may be a spare of that job.
// But the job may also have been killed a moment ago, and the node may be its resubmission. So the
// node waits until the job has either shown that it is alive, or has ended.
Hub::Job* Hub::RouteNewNode(const StateReceived& received, Stream& stream) {
  const v1::AgentState& state = received.state;
  if (state.has_leaving() || state.has_verdict()) {
    effects_.emplace_back(ReleaseOn(received.stream));
    return nullptr;
  }
  const std::vector<Job*> runs = RunsOf(*stream.job_id);
  auto found = std::ranges::find_if(runs, [&](const Job* job) {
    return SameToken(stream.token, job->token) && !job->core.over() && !job->core.abandoned() &&
           !FindObjection(job->core.settings(), state);
  });
  const bool fits = found != runs.end();
  if (!fits) {
    found = std::ranges::find_if(
        runs, [](const Job* job) { return !job->core.empty() && !job->core.abandoned(); });
  }
  if (found == runs.end()) {
    // After a restart of this daemon, a job with this id may be running and about to report back.
    if (now_ < *started_ + kStartHold) {
      effects_.emplace_back(
          Send{received.stream, {WaitFor("the coordinator", "it has just started")}});
      held_.insert(received.stream);
      return nullptr;
    }
    for (Job* job : runs) {
      if (job->core.empty() || SameToken(stream.token, job->token))
        Pass(*job, job->core.Supersede(now_));
    }
    return StartJob(received, stream);
  }

  Job& job = **found;
  const bool in_doubt =
      !job.core.empty() && (!fits || job.core.job().run.last_started() || job.core.finished());
  if (in_doubt && !std::exchange(stream.vouched_for, false) && IsOn(Guard::kCheckThatTheJobLives)) {
    effects_.emplace_back(Send{
        received.stream,
        {WaitFor("the job id",
                 job.core.job().IsEnding()
                     ? "an earlier job with this id is ending"
                     : "the nodes of an earlier job with this id are leaving, or do not answer")}});
    if (job.applicants.empty()) Pass(job, job.core.CallRoll());
    job.applicants.insert(received.stream);
    return nullptr;
  }
  if (SameToken(stream.token, job.token)) return &job;
  Refuse(received.stream, std::string(kWrongJobToken));
  return nullptr;
}

Hub::Job* Hub::StartJob(const StateReceived& received, const Stream& stream) {
  if (!MakeRoom()) {
    Refuse(received.stream,
           absl::StrCat("the coordinator is at its limit of ", Count(config_.max_jobs, "job")));
    return nullptr;
  }
  const v1::AgentState& state = received.state;
  Config config{.coordinator_id = config_.id + (kIdSpacing * ++jobs_started_),
                .settings = state.settings(),
                .epoch = config_.epoch};
  config.timeouts.lease = absl::Milliseconds(state.node().lease_ms());
  config.timeouts.last_call = absl::Milliseconds(state.policy().last_call_ms());
  config.timeouts.last_lease = absl::Milliseconds(state.policy().last_lease_ms());
  config.evict_after = state.policy().evict_after();
  config.crash_loop = state.policy().crash_loop();
  config.timeouts.backoff = absl::Milliseconds(state.policy().backoff_ms());
  return &jobs_.emplace(*stream.job_id, Job{CoordinatorCore(std::move(config)), stream.token})
              ->second;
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
  if (!in_office()) return tenure_->NoteClosed(closed.stream);
  for (Job* job : RunsOf(*stream.mapped().job_id)) {
    job->applicants.erase(closed.stream);
    Pass(*job, job->core.Handle(now_, event));
  }
}

void Hub::On(const Command& command, const Event& event) {
  const v1::ControlRequest& request = command.request;
  if (request.action() == v1::ControlRequest::CLAIM) return TakeClaim(command);
  if (!in_office()) {
    effects_.emplace_back(ErrorReply(command.call,
                                     "the job's coordinator is not here now; run the command on "
                                     "one of the job's nodes, without an address"));
    return;
  }
  const bool is_owner = request.key() != 0 && request.key() == config_.owner_key;
  const bool is_admitted =
      config_.job || config_.token.empty() || SameToken(command.tokens.coordinator, config_.token);
  std::vector<decltype(jobs_)::value_type*> chosen;
  for (auto& entry : jobs_) {
    const auto& [id, job] = entry;
    const bool may =
        is_owner || job.core.Has(AgentId{request.key()}) ||
        (is_admitted && !job.token.empty() && SameToken(command.tokens.job, job.token));
    if (may && !job.core.over() && (request.job_id().empty() || request.job_id() == id))
      chosen.push_back(&entry);
  }
  // A run that has finished may still be waiting for its nodes to leave, beside the next run.
  const auto has_finished = [](const auto* entry) { return entry->second.core.finished(); };
  if (request.action() != v1::ControlRequest::STATUS && !std::ranges::all_of(chosen, has_finished))
    std::erase_if(chosen, has_finished);
  if (chosen.empty() &&
      !(is_owner && request.job_id().empty() && request.action() == v1::ControlRequest::STATUS)) {
    effects_.emplace_back(ErrorReply(command.call,
                                     "there is no such job, or it needs its token (--token-file or "
                                     "PTLAUNCH_TOKEN) or its user on one of its machines"));
  } else if (request.action() == v1::ControlRequest::STATUS) {
    Reply reply{command.call};
    if (request.liveness_only()) chosen.clear();
    for (const auto* entry : chosen) *reply.reply.add_jobs() = entry->second.core.Status();
    effects_.emplace_back(std::move(reply));
  } else if (chosen.size() > 1) {
    effects_.emplace_back(
        ErrorReply(command.call,
                   absl::StrCat("there are ", chosen.size(), " jobs; choose one with --rdzv-id")));
  } else {
    Pass(chosen[0]->second, chosen[0]->second.core.Handle(now_, event));
  }
}

void Hub::Pass(Job& job, std::vector<Effect> effects) {
  const std::string& id = job.core.settings().job_id();
  for (Effect& effect : effects) {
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
  if (!job.applicants.empty() && (job.core.empty() || job.core.abandoned()))
    AskAgain(job.applicants, /*vouched_for=*/false);
}

void Hub::AskAgain(std::set<StreamId>& streams, bool vouched_for) {
  for (const StreamId id : std::exchange(streams, {})) {
    const auto stream = streams_.find(id);
    if (stream == streams_.end()) continue;
    stream->second.vouched_for = vouched_for;
    Send send{id};
    send.directive.own.set_probe(true);
    effects_.emplace_back(std::move(send));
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
  effects_.emplace_back(RejectOn(stream, cause));
  effects_.emplace_back(CloseStream{stream});
  streams_.erase(stream);
}

}  // namespace ptlaunch::coordinator
