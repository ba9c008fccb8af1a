#include "launcher/coordinator/coordinator_core.h"

#include <algorithm>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "launcher/coordinator/admission.h"
#include "launcher/coordinator/directives.h"
#include "launcher/coordinator/drain.h"
#include "launcher/coordinator/eviction.h"
#include "launcher/coordinator/findings.h"
#include "launcher/coordinator/job_status.h"
#include "launcher/coordinator/membership.h"
#include "launcher/coordinator/reckoning.h"
#include "launcher/coordinator/settlement.h"
#include "launcher/coordinator/takeover.h"
#include "lib/failure/cause.h"
#include "lib/job/guards.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {

using v1::Cause;

CoordinatorCore::CoordinatorCore(Config config) : job_(std::move(config)) { TakeInheritance(job_); }

std::vector<Effect> CoordinatorCore::Handle(absl::Duration now, const Event& event) {
  clock_.Advance(now);
  job_.run.NoteTime(UnixMillis());
  std::visit([this](const auto& alternative) { On(alternative); }, event);
  Advance();
  return std::exchange(effects_, {});
}

std::vector<Effect> CoordinatorCore::CallRoll() {
  const auto nodes = job_.roster.Where([this](const Node& node) { return Vouches(node.id()); });
  if (nodes.empty()) return {};
  const Node& freshest = **std::ranges::max_element(nodes, {}, &Node::heard);
  Send send{*freshest.stream, DirectiveFor(job_, freshest)};
  send.directive.own.set_probe(true);
  return {std::move(send)};
}

std::vector<Effect> CoordinatorCore::Supersede(absl::Duration now) {
  clock_.Advance(now);
  if (job_.has_workers()) RecordEnd(JobIdWasTaken(), /*charged=*/false);
  if (!finished()) Finish(JobEndedMeanwhile(), /*dismiss_new_nodes=*/true);
  Advance();
  return std::exchange(effects_, {});
}

std::vector<Effect> CoordinatorCore::Abdicate() {
  for (const CallId call : job_.survey ? job_.survey->calls() : std::vector<CallId>())
    effects_.emplace_back(ErrorReply(call, "the coordinator has moved to another node; try again"));
  job_.survey.reset();
  return std::exchange(effects_, {});
}

bool CoordinatorCore::abandoned() const {
  return job_.roster.any_overdue() &&
         std::ranges::all_of(job_.roster.nodes(), [this](const auto& entry) {
           const Node& node = entry.second;
           return !node.member_rank || (!node.stream && job_.roster.IsOverdue(node));
         });
}

// A spare may outlive all the members, so it shows nothing while there should be members to ask.
bool CoordinatorCore::Vouches(AgentId agent) const {
  const Node* node = job_.roster.Find(agent);
  return node != nullptr && !job_.IsEnding() && node->stream && !node->state.has_leaving() &&
         (node->member_rank || !job_.has_workers() || job_.recovery);
}

v1::JobStatus CoordinatorCore::Status() const { return StatusOf(job_, now(), UnixMillis()); }

void CoordinatorCore::On(const Tick&) {
  while (Node* node = job_.roster.FindExpired(now())) Expire(*node);
  if (job_.recovery) {
    const bool patient = job_.workers_running() && !job_.restarts.has_budget();
    if (const auto absence = job_.recovery->Overdue(now(), job_.roster, patient)) {
      StopOn(blame().ReportAbsence(*absence));
      job_.generation->WriteOff(job_.recovery->WriteOff());
    }
  }
  if (job_.has_workers()) job_.generation->ExpireExchanges(now());
}

void CoordinatorCore::On(const StreamClosed& closed) {
  // If the agent has already replaced the stream, the stream belongs to no node.
  Node* node = job_.roster.FindByStream(closed.stream);
  if (node == nullptr) return;
  job_.roster.SetStream(*node, std::nullopt);
  job_.roster.SetLease(*node, std::min(node->expires, now() + job_.config.timeouts.redial));
}

void CoordinatorCore::On(const StateReceived& received) {
  const v1::AgentState& state = received.state;
  const AgentId id = IdOf(state);
  Node* node = job_.roster.Find(id);
  if (node != nullptr && (state.sequence() <= node->state.sequence() ||
                          state.node().nproc() != node->state.node().nproc() ||
                          state.node().node_rank() != node->state.node().node_rank()))
    return;
  // A displaced node was admitted only for its workers. Once they are gone, it must apply again.
  if (node != nullptr && node->displaced && !node->member_rank && !state.busy() && !finished()) {
    if (node->stream == received.stream) job_.roster.SetStream(*node, std::nullopt);
    Remove(*std::exchange(node, nullptr));
  }
  if (node != nullptr && HasDefected(job_, *node, state)) {
    StopOn(blame().ReportLoss(node->LossAt(now()), id, /*had_ended=*/false));
    if (node->stream == received.stream) job_.roster.SetStream(*node, std::nullopt);
    Remove(*std::exchange(node, nullptr));
  }
  if (node == nullptr) node = Admit(received);
  if (node == nullptr) return;
  const bool same_stream = node->stream == received.stream;
  if (node->stream && !same_stream) effects_.emplace_back(CloseStream{*node->stream});
  node->Keep(state);
  node->peer_address = received.peer_address;
  node->heard = now();
  node->heard_monotonic = clock_.monotonic();
  job_.roster.SetStream(*node, received.stream);
  // The hosting node's agent shares this process, so it cannot be lost while this code runs.
  const bool hosts = id == job_.config.host;
  job_.roster.RenewLease(*node, hosts ? absl::InfiniteDuration() : now() + node->lease());
  job_.run.NoteNumbers(state);
  RefuseChallengers(*node);

  if (!finished()) {
    if (state.has_ledger()) job_.ledger.Adopt(state.ledger());
    if (const auto complaint = TakeComplaints(job_, *node))
      StopOn(blame().ReportIfFirst(*complaint));
    if (node->member_rank) TakeReport(state);
    job_.checkpoints.TakeReport(now(), *node, job_.has_workers() ? &*job_.generation : nullptr);
    DismissSickNodes(node);
    if (state.has_leaving()) HandleLeaving(*node);
  } else if (state.has_verdict()) {
    job_.roster.SetHasVerdict(*node);
    // The hosting node goes last, because the coordinator ends with it. A daemon keeps every node
    // until all have the verdict, so that any of them could tell the verdict to a restarted daemon.
    if (job_.embedded() && !hosts) Release(*node);
  }
  node = job_.roster.Find(id);
  if (node == nullptr) return;
  // A member is told each change as it happens, so it needs an answer only to a ping.
  if (state.ping() || !same_stream || !node->member_rank) Tell(*node);
}

void CoordinatorCore::On(const Command& command) {
  const auto action = command.request.action();
  if (finished()) {
    effects_.emplace_back(ErrorReply(command.call, "the job has finished"));
  } else if (action == v1::ControlRequest::DRAIN) {
    effects_.emplace_back(Drain(command.call, command.request));
  } else if (action == v1::ControlRequest::STOP) {
    job_.stop_requested = true;
    job_.has_workers() ? StopOn(blame().ReportIfFirst(StopRequested())) : Finish(StopRequested());
    effects_.emplace_back(TextReply(command.call, "the job is stopping"));
  } else if (action != v1::ControlRequest::STACKS) {
    effects_.emplace_back(ErrorReply(command.call, "this coordinator does not know that action"));
  } else if (job_.has_workers()) {
    if (!job_.survey) StartSurvey(Concern::kNone);
    job_.survey->AddCall(command.call);
  } else {
    effects_.emplace_back(
        ErrorReply(command.call, "no workers are running; ptlaunch status says why"));
  }
}

Node* CoordinatorCore::Admit(const StateReceived& received) {
  const v1::AgentState& state = received.state;
  const StreamId stream = received.stream;
  Node* admitted = nullptr;
  const auto carry_out = absl::Overload{
      [&](const admission::Accept&) {
        admitted = &job_.roster.Add(state);
        // A spare's silence has cost the job nothing.
        if (job_.successors.NoteJoined(*admitted) && !state.has_spare_of())
          NoteReturnFromSilence(job_);
        if (const v1::Ticket* newest = NewestTicket(state); newest != nullptr && !finished())
          LearnFrom(*admitted, state, *newest);
      },
      [&](const admission::Release&) { effects_.emplace_back(ReleaseOn(stream)); },
      [&](const admission::Reject& reject) { Reject(stream, reject.cause); },
      [&](const admission::Refuse& refuse) {
        Reject(stream, MakeCause(Cause::JOIN_REFUSED, refuse.reason));
        effects_.emplace_back(Say{Printable(
            absl::StrCat("refused a node on ", state.node().hostname(), ": ", refuse.reason))});
      },
      [&](const admission::WaitForNextJob&) {
        effects_.emplace_back(Send{stream, {WaitForEndOf(job_)}});
      },
      [&](const admission::Challenge& challenge) {
        Node& holder = *job_.roster.Find(challenge.holder);
        holder.challengers.insert(stream);
        Tell(holder);
        effects_.emplace_back(Send{stream, {WaitForRankOf(holder)}});
      },
  };
  std::visit(carry_out, admission::Decide(job_, state));
  return admitted;
}

// The holder of a static node rank has just shown that it is alive.
void CoordinatorCore::RefuseChallengers(Node& holder) {
  if (holder.challengers.empty() || holder.state.has_leaving()) return;
  const std::string reason = absl::StrCat(
      "node rank ", holder.state.node().node_rank(), " is already taken by ",
      holder.state.node().hostname(),
      "; give each node its own --node-rank, or stop a launcher that is left from an earlier job");
  for (const StreamId stream : std::exchange(holder.challengers, {}))
    Reject(stream, MakeCause(Cause::JOIN_REFUSED, reason));
  effects_.emplace_back(Say{Printable(absl::StrCat("refused a node: ", reason))});
}

void CoordinatorCore::TakeReport(const v1::AgentState& state) {
  Generation& generation = *job_.generation;
  if (job_.phase() == Phase::kOpeningStore) return generation.TakeStorePort(state);
  // Until the member has its ticket, its state is about the generation before.
  if (state.generation() != generation.number() && IsOn(Guard::kIgnoreReportsOfOtherGenerations))
    return;
  if (state.store_unfit() || state.failure().kind() == Cause::OLD_STORE_CLIENT)
    job_.formation.UseWorkerStore();
  // The coordinator before this one may have begun to stop the generation.
  if (state.has_stop_cause()) StopOn(blame().ReportIfFirst(state.stop_cause()));
  if (state.has_failure()) StopOn(blame().Report(state.failure(), IdOf(state)));
  generation.TakeReport(now(), state);
  generation.timekeeper().TakeReport(UnixMillis(), state);
  if (job_.survey) job_.survey->TakeAnswer(now(), state);
}

void CoordinatorCore::HandleLeaving(Node& node) {
  const Cause cause = node.state.leaving();
  if (node.lingering) return;  // The next generation must wait for its workers.
  const bool launcher_failed = cause.kind() == Cause::LAUNCHER_FAILED;
  if (IsNeeded(job_, node)) {
    // A launcher's failure makes ranks fail, and their reports may have come first.
    return StopOn(launcher_failed ? blame().Report(cause, node.id())
                                  : blame().ReportIfFirst(cause, node.id()));
  }
  const bool hosts = node.id() == job_.config.host;
  if (hosts && job_.successors.said_goodbye()) return;
  if (EndsJobByLeaving(job_, node)) return Finish(cause);
  hosts && !job_.has_workers() && job_.HandsOver(node) ? HandOver() : Release(node);
}

Reply CoordinatorCore::Drain(CallId call, const v1::ControlRequest& request) {
  const auto named = NodesToDrain(job_, request.node(), request.force());
  if (!named.ok()) return ErrorReply(call, std::string(named.status().message()));
  for (Node* node : *named) {
    job_.roster.SetDraining(*node);
    Tell(*node);
  }
  return TextReply(call, DescribeDrain(job_, *named->front()));
}

void CoordinatorCore::DismissSickNodes(Node* reporter) {
  if (!job_.workers_stopping()) JudgeUnfitNodes(job_);
  for (Node* node : NodesToDismiss(job_, reporter)) {
    const v1::AgentState& state = node->state;
    if (node->fit)
      job_.ledger.NoteEvicted(state.node(), node->member_rank.value_or(0),
                              state.health().finding());
    job_.roster.SetDraining(*node);
    Tell(*node);
  }
}

void CoordinatorCore::Expire(Node& node) {
  if (IsNeeded(job_, node)) {
    // With no restart left, losing the node would end the job. torchrun would keep a job whose
    // workers are healthy, so the node gets a much longer lease.
    const absl::Duration last_chance = node.heard + job_.config.timeouts.last_lease;
    if (job_.workers_running() && !job_.restarts.has_budget() && now() < last_chance) {
      job_.roster.KeepOverdue(node, last_chance);
      effects_.emplace_back(Say{Printable(absl::StrCat(
          "lost contact with ", node.Name(), "; the job ends unless it is back within ",
          InSeconds(absl::Ceil(last_chance - now(), absl::Seconds(1)))))});
      return;
    }
    const bool had_ended = job_.generation->member(node.id()).ended || node.state.has_leaving();
    StopOn(blame().ReportLoss(node.LossAt(now()), node.id(), had_ended));
  }
  Remove(node, /*lost=*/true);
  last_to_go_was_lost_ = true;
}

void CoordinatorCore::Release(Node& node) {
  if (node.stream) {
    Send release = ReleaseOn(*node.stream);
    // If all nodes have left without a verdict, the last of them tells of the job's end.
    if (!finished() && job_.roster.size() == 1 && job_.run.last_started() &&
        !job_.successors.said_goodbye())
      release.directive.own.set_duty(v1::Directive::HERALD);
    AddCheckpointPlan(job_, node, release.directive.own);
    effects_.emplace_back(std::move(release));
  }
  Remove(node);
}

void CoordinatorCore::Remove(Node& node, bool lost) {
  if (node.stream) effects_.emplace_back(CloseStream{*node.stream});
  for (const StreamId stream : node.challengers) {
    Send ask_again{stream, {WaitForRankOf(node)}};
    ask_again.directive.own.set_probe(true);
    effects_.emplace_back(std::move(ask_again));
  }
  if (node.member_rank) {
    // Before the start no worker exists, so another generation can form at no cost.
    job_.phase() == Phase::kOpeningStore ? Disband() : job_.generation->RemoveMember(node.state);
  }
  last_to_go_was_lost_ = false;
  job_.successors.NoteGone(now(), node, lost);
  job_.checkpoints.Forget(node);
  job_.roster.Remove(node);
}

// After each event, makes every change of phase that is due.
void CoordinatorCore::Advance() {
  if (job_.has_workers()) {
    for (const AgentId id : job_.generation->exchanges().TakeWoken(now())) {
      if (const Node* node = job_.roster.Find(id)) Tell(*node);
    }
  }
  AdvanceSurvey();
  if (job_.has_workers() && job_.generation->EndSecondLookIfDue(now())) TellAll();
  if (job_.workers_running() && !job_.generation->shared().checks_pairs()) {
    const bool is_whole = job_.generation->ended_count() == 0 && !job_.recovery;
    if (const int added = job_.formation.Growth(now(), job_.roster, job_.ledger,
                                                job_.generation->size(), is_whole))
      StopOn(blame().Report(MakeCause(Cause::NODES_JOINED, Count(added, "node") + " joined")));
  }
  if (job_.has_workers() && job_.checkpoints.are_used() &&
      job_.checkpoints.Advance(now(), job_.roster, *job_.generation, job_.MayBeLastGeneration()))
    TellAll();
  // Workers that have all exited can still be surveyed, because their agents have their last
  // records.
  bool has_news = job_.has_workers() && job_.generation->all_ended() &&
                  job_.generation->watch().Due(blame()) != Concern::kVictim &&
                  !job_.checkpoints.keep_generation();
  if (has_news) Settle();
  has_news |= job_.restarts.EndBackoffIfDue(now());
  DismissSickNodes(nullptr);
  EndIfShortOfNodes();
  if (job_.phase() == Phase::kForming &&
      job_.formation.IsDue(now(), job_.roster, job_.run.last_started().has_value()) &&
      !job_.restarts.backing_off() &&
      !(job_.successors.is_outnumbered() && IsOn(Guard::kOutnumberedSideWaits)))
    Form();
  if (job_.phase() == Phase::kOpeningStore && job_.generation->store_is_open() &&
      (job_.roster.lingering_count() == 0 || !IsOn(Guard::kWaitForOlderWorkers)))
    Start();
  // In any other phase, the next ticket or the verdict brings the news.
  has_news &= job_.phase() == Phase::kForming;
  if (UpdateSuccessors(job_, now()) || has_news) TellAll();
  // The herald acts on an eviction at once. The other nodes learn of it with their next directive.
  if (const auto herald = job_.embedded() && !finished() ? job_.config.host : job_.herald();
      herald && ledger_told_ != job_.ledger.content().version()) {
    ledger_told_ = job_.ledger.content().version();
    if (const Node* node = job_.roster.Find(*herald)) Tell(*node);
  }
  if (Node* host = HostThatMayExit(job_)) Release(*host);
  if (finished() && job_.roster.all_have_verdict()) {
    while (!empty()) Release(job_.roster.nodes().begin()->second);
  }
}

void CoordinatorCore::EndIfShortOfNodes() {
  const bool is_forming = job_.phase() == Phase::kForming && !job_.successors.said_goodbye();
  const auto patience = is_forming ? PatienceForNodes(job_) : std::nullopt;
  short_since_ = patience ? std::optional(short_since_.value_or(now())) : std::nullopt;
  if (patience && now() - *short_since_ >= *patience) Finish(TooFewNodes(job_));
}

void CoordinatorCore::Form() {
  v1::Ticket shared = job_.run.NextTicket(UnixMillis(), job_.restarts.used());
  shared.set_checks_pairs(job_.pair_check_is_due);
  auto plan = job_.formation.Form(job_.roster, job_.ledger, std::move(shared));
  if (!plan) {
    if (!job_.run.last_started() && job_.roster.ready_count() >= settings().max_nodes())
      Finish(MakeCause(Cause::BAD_SETUP, job_.formation.misfit()));
    return;
  }
  job_.formation.CancelLastCall();
  job_.run.Formed(plan->members.front().second);
  job_.generation.emplace(now(), plan->members.front().second, std::move(plan->open_store));
  for (auto& [id, ticket] : plan->members) {
    Node& node = *job_.roster.Find(id);
    job_.roster.SetMember(node, ticket.node_rank());
    job_.generation->AddMember(node.state, std::move(ticket));
  }
  Tell(*job_.roster.Find(plan->members.front().first));
}

void CoordinatorCore::Start() {
  Generation& generation = *job_.generation;
  generation.Start();
  job_.run.Started();
  job_.pair_check_is_due = false;
  NoteSwaps(job_);
  job_.successors.NoteStart();
  UpdateSuccessors(job_, now());
  Log(absl::StrCat("generation ", generation.number(),
                   " starts: ", Count(generation.shared().world_size(), "rank"), " on ",
                   Count(generation.size(), "node")));
  TellAll();
}

// A node that has just joined knows of the generation `newest`, perhaps from an earlier
// coordinator.
void CoordinatorCore::LearnFrom(Node& node, const v1::AgentState& state, const v1::Ticket& newest) {
  const RunRecord& run = job_.run;
  if (!run.is_own() &&
      (run.OrderOf(state) != RunOrder::kSame || newest.generation() > run.generation()))
    BeginRecovery(newest);
  job_.restarts.RaiseTo(newest.restarts_used());
  if (run.is_own()) {
    // Tickets that have not been sent yet must not take the node's numbers back.
    if (job_.phase() == Phase::kOpeningStore &&
        (newest.generation() >= run.generation() ||
         job_.restarts.used() > job_.generation->shared().restarts_used()))
      Disband();
    return;
  }
  if (HadTicketOf(*run.last_started(), state))
    job_.formation.seating().Seat(state.ticket().node_rank(), node.id(), state.node().hostname());
  if (!job_.embedded() && state.has_verdict() && newest.generation() == run.generation()) {
    const auto cause =
        state.verdict().has_cause() ? std::optional(state.verdict().cause()) : std::nullopt;
    if (job_.has_workers()) RecordEnd(cause, /*charged=*/false);
    return Finish(cause);
  }
  if (!job_.recovery) return;
  if (job_.recovery->Fill(state)) {
    job_.generation->AddMember(state, state.ticket());
    job_.roster.SetMember(node, state.ticket().node_rank());
  }
  if (job_.recovery->OnlyTheHostIsMissing()) job_.generation->WriteOff(job_.recovery->WriteOff());
  if (job_.recovery->complete()) job_.recovery.reset();
}

void CoordinatorCore::BeginRecovery(const v1::Ticket& newest) {
  Disband();
  for (Node* left_over : job_.roster.Where([&](const Node& node) {
         const v1::Ticket* known = NewestTicket(node.state);
         return known != nullptr && CompareRuns(*known, newest) == RunOrder::kEarlier;
       }))
    Remove(*left_over);
  Inherit(job_, newest, newest.restarts_used());
  job_.restarts.CancelBackoff();
  job_.formation.CancelLastCall();
  job_.generation.emplace(now(), newest, std::nullopt);
  job_.recovery.emplace(now(), newest, /*host_was_lost=*/job_.embedded() && !newest.host_is_spare(),
                        job_.config.timeouts);
  Log(absl::StrCat("adopting generation ", newest.generation()));
  // No worker dies with a daemon, so a new daemon lets the generation go on. But the workers of a
  // hosting node die with its coordinator.
  if (job_.embedded()) StopOn(blame().Report(LossOfFormerHost(job_)));
}

// The generation's first failure makes every member stop its workers.
void CoordinatorCore::StopOn(Blame::Change change) {
  if (change != Blame::Change::kFirstCause) return;
  job_.generation->timekeeper().NoteStop(UnixMillis());
  job_.roster.ExpireOverdue(now());
  job_.generation->watch().TakeNews(now(), blame());
  if (const auto time = SecondLook(job_, now() - job_.generation->began()))
    job_.generation->LookAgainUntil(now() + *time);
  TellAll();
}

void CoordinatorCore::AdvanceSurvey() {
  if (!job_.has_workers()) {
    if (job_.survey) FinishSurvey();
    return;
  }
  const Generation& generation = *job_.generation;
  const int expected = job_.recovery ? generation.size() : generation.present_count();
  if (job_.survey && job_.survey->IsOver(now(), expected)) FinishSurvey();
  // Answers from before a failure would not show the failure, so a new concern begins a new survey.
  Watch& watch = job_.generation->watch();
  if (const Concern concern = watch.Due(blame());
      concern > (job_.survey ? job_.survey->concern() : Concern::kNone))
    StartSurvey(concern);
  if (watch.TakeNews(now(), blame())) TellAll();
}

void CoordinatorCore::StartSurvey(Concern concern) {
  const auto calls = job_.survey ? job_.survey->calls() : std::vector<CallId>();
  job_.survey.emplace(now(), job_.config.coordinator_id + ++surveys_, concern);
  for (const CallId call : calls) job_.survey->AddCall(call);
  TellAll();
}

void CoordinatorCore::FinishSurvey() {
  Survey survey = *std::exchange(job_.survey, std::nullopt);
  Findings findings = FindingsOf(job_, survey);
  for (const CallId call : survey.calls()) {
    Reply reply{call};
    *reply.reply.mutable_diagnosis() = findings.diagnosis;
    effects_.emplace_back(std::move(reply));
  }
  if (!job_.has_workers()) return;
  StopOn(job_.generation->watch().Conclude(now(), survey.concern(), std::move(findings), settings(),
                                           blame()));
}

// No member has a process left, so the job either restarts or finishes.
void CoordinatorCore::Settle() {
  const Settlement settlement = SettleGeneration(job_, now());
  RecordEnd(settlement.cause, settlement.charged);
  if (settlement.ends_job) return Finish(settlement.verdict);
  if (PatienceForNodes(job_) == absl::ZeroDuration()) return Finish(TooFewNodes(job_));
  job_.run.AnnounceRestart();
  Disband();
  // The hosting node goes last, because it may hand the job over to the nodes that stay.
  auto leaving = job_.roster.Where(
      [](const Node& node) { return node.state.has_leaving() && !node.lingering; });
  std::ranges::stable_partition(
      leaving, [this](const Node* node) { return node->id() != job_.config.host; });
  for (Node* node : leaving) {
    if (node->id() == job_.config.host && job_.HandsOver(*node)) {
      HandOver();
    } else {
      Release(*node);
    }
  }
}

void CoordinatorCore::HandOver() {
  Disband();
  job_.successors.SayGoodbye(*job_.run.last_started(), job_.restarts.used());
  TellAll();
}

void CoordinatorCore::RecordEnd(const std::optional<Cause>& cause, bool charged) {
  v1::Generation entry = job_.generation->Summary(now());
  entry.set_ended_ms(UnixMillis());
  if (cause) *entry.mutable_cause() = *cause;
  entry.set_charged(charged);
  job_.generation->Account(UnixMillis(), entry);
  if (job_.checkpoints.are_used()) *entry.mutable_checkpoints() = job_.checkpoints.Summary();
  const std::vector<std::string>& hosts = job_.formation.seating().hosts();
  entry.mutable_hosts()->Assign(hosts.begin(), hosts.end());
  entry.set_restarts_used(job_.restarts.used());
  Log(absl::StrCat("generation ", entry.generation(),
                   cause ? " ended: " + Printable(cause->summary()) : " succeeded"));
  job_.run.Ended(std::move(entry));
}

void CoordinatorCore::Disband() {
  job_.generation.reset();
  job_.recovery.reset();
  job_.roster.ClearMembers();
}

void CoordinatorCore::Finish(const std::optional<Cause>& cause, bool dismiss_new_nodes) {
  const v1::Timesheet timesheet = job_.run.TimesheetAt(UnixMillis());
  job_.outcome = {!cause, AnnounceVerdict(cause, job_.run.history(), job_.has_workers(), timesheet),
                  job_.herald(), job_.successors.in_doubt(), timesheet};
  // A daemon that was still recovering may have learnt of the run from a left-over node alone. The
  // new nodes may then belong to the next run, which must not get this run's verdict.
  dismiss_new_nodes |= job_.recovery && !job_.embedded() && !job_.stop_requested;
  job_.recovery.reset();
  if (dismiss_new_nodes) {
    for (Node* node :
         job_.roster.Where([](const Node& n) { return NewestTicket(n.state) == nullptr; }))
      Remove(*node);
  }
  // TCP resends ever more slowly after a cut, so a node gets a whole lease to receive the verdict.
  for (auto& [id, node] : job_.roster.nodes()) {
    if (node.stream) job_.roster.SetLease(node, std::max(node.expires, now() + node.lease()));
  }
  job_.roster.ExpireOverdue(now());
  TellAll();
}

void CoordinatorCore::Tell(const Node& node) {
  if (node.stream) effects_.emplace_back(Send{*node.stream, DirectiveFor(job_, node)});
}

void CoordinatorCore::TellAll() {
  for (const auto& [id, node] : job_.roster.nodes()) Tell(node);
}

void CoordinatorCore::Reject(StreamId stream, const Cause& cause) {
  effects_.emplace_back(RejectOn(stream, cause));
  effects_.emplace_back(CloseStream{stream});
}

}  // namespace ptlaunch::coordinator
