#include "agent/agent.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/os/shortage.h"

namespace ptlaunch::agent {
namespace {

// A disk that hangs must not keep a node, and with it the job's allocation, for ever.
constexpr absl::Duration kLongestLastWrite = absl::Minutes(10);

}  // namespace

Agent::Agent(EventLoop& loop, const Job& job, const Config& config, const LogFolder& logs,
             KeeperLink keeper, std::optional<DeviceWatcher> watcher, Link link)
    : loop_(loop),
      job_(job),
      link_(std::move(link)),
      open_files_(RaiseOpenFileLimit()),
      core_(config),
      output_(loop, job, logs),
      reaper_(loop),
      preloader_(loop, job, reaper_, open_files_,
                 [this](std::string text) { output_.Say(std::move(text)); }),
      hints_(job.program),
      // A worker may look up a name between connecting to the store and its first byte.
      doorway_(loop, {.seats = std::min(512 + job.most_ranks(), OpenFileLimit() / 3),
                      .patience = absl::Seconds(60)}),
      store_(loop, job, doorway_, [this](const absl::Status& status) { GiveUp(status); }),
      hooks_(loop, job, reaper_, [this](std::string text) { output_.Say(std::move(text)); }),
      checkpoints_(
          loop, job,
          {.reply = [this](uint64_t call, const wire::Reply& reply,
                           int slot) { workers_->socket().Answer(call, reply, slot); },
           .report =
               [this](const v1::Holdings& holdings) {
                 unreported_ = holdings;
                 loop_.Post([this] { ReportHoldings(); });
               },
           .say =
               [this](std::string text, bool is_for_job) {
                 Print({std::move(text), is_for_job ? Say::Scope::kJob : Say::Scope::kNode});
               },
           .give_up = [this](const absl::Status& status) { GiveUp(status); }}),
      quiet_(job.logging.quiet),
      flush_limit_(job.timeouts.grace + absl::Seconds(1), isatty(STDIN_FILENO) == 1),
      tick_(loop, [this] { OnTick(); }),
      signals_(loop, std::move(keeper), job.in_slurm_step,
               {.on_signal = [this](int signal,
                                    bool workers_have_it) { OnSignal(signal, workers_have_it); },
                .on_keeper_gone =
                    [this] {
                      flush_limit_.Shorten(MonotonicNow(), absl::Seconds(1));
                      write_by_ = -absl::InfiniteDuration();
                      Handle(KeeperDied{});
                    }}) {
  tick_.Start(absl::ZeroDuration());
  if (watcher) {
    reaper_.AddHelper(watcher->pid);
    devices_.emplace(
        loop, job, std::move(watcher->socket), [this](Event event) { Post(std::move(event)); },
        [this](std::string text) { output_.Say(std::move(text)); });
  }
  if (job.care.health_check.empty()) return;
  Post(Disconnected{"this node's --health-check is still running"});
  Check(CheckHealth::kCommand);
}

void Agent::Check(CheckHealth check) {
  if (check == CheckHealth::kDevices) return devices_->Ask();
  health_check_.reset();
  if (check == CheckHealth::kCancelCommand) return;
  const Care& care = job_.care;
  health_check_.emplace(
      loop_, reaper_,
      ShellCommand::Options{
          .text = care.health_check, .environment = job_.environment, .limit = care.health_timeout},
      [this](const ShellCommand::Result& result) {
        const std::string finding =
            absl::StrCat("the health check of ", job_.hostname, " ", result.problem);
        if (!result.has_run) output_.Say("warning: " + Printable(finding));
        Handle(CommandChecked{result.has_run && !result.problem.empty() ? finding : ""});
        if (link_.on_checked) std::exchange(link_.on_checked, nullptr)();
      });
}

void Agent::Post(Event event) {
  loop_.Post([this, event = std::move(event)] { Handle(event); });
}

void Agent::GiveUp(const absl::Status& reason) {
  Post(CannotGoOn{LauncherFailed(job_.hostname, reason.message())});
}

void Agent::OnTick() {
  const ConsoleWriter::Pulse reader = output_.PulseOfReader();
  const auto taken = output_.has_written_files() ? std::optional(reader.bytes_taken) : std::nullopt;
  if (flush_limit_.IsOver(MonotonicNow(), taken)) return loop_.Stop();
  if (reader.holds_up_workers) Handle(HeldUp{Holdup::kReader});
  // Opening the log files has no time limit, so a disk that hangs must still count as a hang.
  if (workers_ && workers_->are_starting() && (reader.holds_up_workers || !workers_->await_files()))
    Handle(HeldUp{Holdup::kStart});
  if (checkpoints_.holds_up_workers()) Handle(HeldUp{Holdup::kCheckpoint});
  if (output_.TakeProgress()) Handle(Progressed{});
  if (output_.TakeNcclTimeout()) Handle(TimeoutLogged{});
  if (workers_) workers_->Observe();
  FollowImports();
  Handle(Tick{});
  tick_.Start(kTickInterval);
}

void Agent::FollowImports() {
  const StepTally* steps = core_.steps();
  if (!workers_ || steps == nullptr) return;
  const std::optional<v1::Imports> imports = workers_->TakeImports();
  if (imports) preloader_.Learn(imports->lesson());
  if (auto hint = imports ? hints_.AfterImports(*steps, *imports) : hints_.AfterSteps(*steps))
    Print(*std::move(hint));
}

void Agent::Handle(const Event& event) {
  if (const auto* asked = std::get_if<WorkerAsked>(&event);
      asked && asked->request.is_about_checkpoints())
    return checkpoints_.TakeCall(asked->call, asked->request);
  // The coordinator may end the job once the workers are gone, so it must know of their last save.
  if (std::holds_alternative<WorkersGone>(event)) {
    ReportHoldings();
    FollowImports();
  }
  const auto carry_out = absl::Overload{
      [this](v1::AgentState& state) { link_.send(std::move(state)); },
      [this](v1::Directive::OpenStore& request) { OpenStore(request); },
      [this](Redial&) { link_.redial(); },
      [this](StartWorkers& start) { Start(start.ticket); },
      [this](StopWorkers& stop) {
        workers_->Stop(stop.signal);
        checkpoints_.NoteStop();
      },
      [this](KillWorkers&) { workers_->Kill(); },
      [this](AnswerWorker& answer) {
        workers_->socket().Answer(answer.call, ToReply(*answer.answer));
      },
      [this](CollectStacks& collect) {
        workers_ ? workers_->CollectStacks(collect.survey) : Post(StacksCollected{collect.survey});
      },
      [this](CheckHealth& check) { Check(check); },
      [this](JobEvent& happened) { hooks_.Run(happened); },
      [this](HistoryEntry& entry) { output_.Record(std::move(entry)); },
      [this](Say& say) { Print(std::move(say)); },
      [this](Exit& exit) {
        ending_ = std::move(exit);
        write_by_ = std::min(write_by_, MonotonicNow() + kLongestLastWrite);
      },
  };
  for (Effect& effect : core_.Handle(MonotonicNow(), event)) std::visit(carry_out, effect);
  if (const auto* directive = std::get_if<v1::Directive>(&event))
    checkpoints_.TakeDirective(*directive);
  if (const auto* exited = std::get_if<WorkerExited>(&event))
    checkpoints_.NoteExit(exited->local_rank);
  EndIfCheckpointsAreWritten();
}

void Agent::ReportHoldings() {
  if (unreported_) Handle(HoldingsChanged{*std::exchange(unreported_, std::nullopt)});
}

void Agent::Print(Say say) {
  const bool hidden = say.scope == Say::Scope::kVerbose ? !job_.logging.verbose
                                                        : say.scope == Say::Scope::kJob && quiet_;
  if (!hidden) output_.Say(std::move(say.text));
}

void Agent::OnSignal(int signal, bool workers_have_it) {
  if (std::ranges::contains(job_.stop_signals, signal)) {
    const absl::Duration grace =
        flush_limit_.has_begun() ? absl::ZeroDuration() : job_.timeouts.grace;
    flush_limit_.Shorten(MonotonicNow(), grace + absl::Seconds(1));
    const absl::Duration time_to_write =
        ending_ && signal == SIGINT ? absl::ZeroDuration() : grace + kReleasePatience;
    write_by_ = std::min(write_by_, MonotonicNow() + time_to_write);
    Handle(StopSignalled{signal, workers_have_it});
  } else if (signal == SIGWINCH) {
    output_.Resize();
  } else if (signal == SIGCHLD) {
    reaper_.Reap();
    if (workers_) workers_->Reap();
  } else if (workers_ && !workers_have_it) {
    workers_->Forward(signal);
  }
}

void Agent::OpenStore(const v1::Directive::OpenStore& request) {
  using Kind = store::Trouble::Kind;
  const int64_t generation = request.generation();
  const auto port = store_.Open(request, [this, generation](store::Trouble trouble) {
    if (trouble.kind == Kind::kDumpSignal) return Post(DumpSignalled{generation});
    if (trouble.kind == Kind::kNoDescriptors)
      return GiveUp(absl::ResourceExhaustedError(trouble.text));
    if (trouble.kind != Kind::kBadClient) {
      Post(StoreUnfit{generation, trouble.kind == Kind::kOldClient});
    }
    if (trouble.kind == Kind::kUnknownOpcode) {
      trouble.text +=
          ". This PyTorch may be newer than ptlaunch: run with --store worker, as any restart of "
          "this job will";
    }
    if (!trouble.text.empty()) output_.Say(std::move(trouble.text));
  });
  if (port.ok()) {
    Post(StoreOpened{generation, *port});
  } else if (absl::IsResourceExhausted(port.status())) {
    GiveUp(absl::ResourceExhaustedError(absl::StrCat("no store: ", port.status().message())));
  } else {
    Post(CannotGoOn{MakeCause(v1::Cause::BAD_SETUP, absl::StrCat("no store on ", job_.hostname,
                                                                 ": ", port.status().message()))});
  }
}

void Agent::Start(const v1::Ticket& ticket) {
  if (ticket.node_rank() != 0) store_.Close();
  workers_ = std::make_shared<Workers>(
      Workers::Context{loop_, job_, output_, reaper_, preloader_, open_files_,
                       [this](Event event) { Post(std::move(event)); },
                       [this](const absl::Status& reason) { GiveUp(reason); }},
      ticket, link_.gloo_interface(ticket));
  checkpoints_.BeginGeneration(ticket);
  workers_->Start();
}

void Agent::EndIfCheckpointsAreWritten() {
  if (!ending_) return;
  // A node that is sent away has left its shares with the nodes that carry on.
  const v1::Cause::Kind kind = ending_->cause.value_or(v1::Cause()).kind();
  const bool is_sent_away = kind == v1::Cause::NODE_DRAINED || kind == v1::Cause::NODE_EVICTED;
  if (!(is_sent_away && ending_->may_go_on) && write_by_ != -absl::InfiniteDuration()) {
    checkpoints_.Close();
    if (!checkpoints_.has_closed() && MonotonicNow() < write_by_) return;
    if (!checkpoints_.has_closed())
      output_.Say(
          "there was no time left to write the last checkpoint; the earlier steps in the folder "
          "are whole");
  }
  Finish(*std::exchange(ending_, std::nullopt));
}

void Agent::Finish(Ending ending) {
  exit_code_ = ending.cause ? ending.cause->exit_code() : 0;
  link_.on_ending(ending);
  health_check_.reset();
  hooks_.Finish([this, ending = std::move(ending)]() mutable {
    flush_limit_.Begin(MonotonicNow(), FlushLimit::OutcomeOf(ending.cause));
    output_.Finish(std::move(ending), [this] { loop_.Stop(); });
  });
}

}  // namespace ptlaunch::agent
