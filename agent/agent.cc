#include "agent/agent.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "lib/job/cause.h"

namespace ptlaunch::agent {

Agent::Agent(EventLoop& loop, const Job& job, const Config& config, const LogFolder& logs,
             KeeperLink keeper, Link link)
    : loop_(loop),
      job_(job),
      keeper_(std::move(keeper)),
      link_(std::move(link)),
      open_files_(RaiseOpenFileLimit()),
      core_(config),
      output_(loop, job, logs),
      store_(loop, job.rendezvous),
      flush_deadline_(loop, [this] { loop_.Stop(); }),
      tick_(loop,
            [this] {
              Handle(Tick{});
              tick_.Start(kTickInterval);
            }),
      signal_watch_(loop, keeper_.signals.get(), [this] { ReadSignals(); }) {
  lifeline_watch_.emplace(loop, keeper_.lifeline.get(), [this] {
    lifeline_watch_.reset();
    LimitFlush(absl::Seconds(1));
    Handle(KeeperDied{});
  });
  tick_.Start(absl::ZeroDuration());
}

void Agent::Post(Event event) {
  loop_.Post([this, event = std::move(event)] { Handle(event); });
}

void Agent::Handle(const Event& event) {
  const auto carry_out = absl::Overload{
      [this](v1::AgentState& state) { link_.send(std::move(state)); },
      [this](v1::Directive::OpenStore& request) { OpenStore(request); },
      [this](Redial&) { link_.redial(); },
      [this](StartWorkers& start) { Start(start.ticket); },
      [this](StopWorkers& stop) { workers_->Stop(stop.signal); },
      [this](KillWorkers&) { workers_->Kill(); },
      [this](Say& say) {
        if (!say.verbose_only || job_.logging.verbose) output_.Say(std::move(say.text));
      },
      [this](Exit& exit) { Finish(exit.cause); },
  };
  for (Effect& effect : core_.Handle(MonotonicNow(), event)) std::visit(carry_out, effect);
}

void Agent::ReadSignals() {
  signalfd_siginfo info{};
  while (read(keeper_.signals.get(), &info, sizeof(info)) == sizeof(info)) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (std::ranges::contains(job_.stop_signals, signal)) {
      LimitFlush(finishing_ ? absl::Seconds(1) : job_.timeouts.grace + absl::Seconds(1));
      Handle(StopSignalled{signal});
    } else if (signal == SIGWINCH) {
      output_.Resize();
    } else if (workers_) {
      signal == SIGCHLD ? workers_->Reap() : workers_->Forward(signal);
    }
  }
}

void Agent::OpenStore(const v1::Directive::OpenStore& request) {
  using Kind = store::Trouble::Kind;
  const int64_t generation = request.generation();
  const auto port = store_.Open(request, [this, generation](store::Trouble trouble) {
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
  } else {
    Post(CannotGoOn{MakeCause(v1::Cause::BAD_SETUP, absl::StrCat("no store on ", job_.hostname,
                                                                 ": ", port.status().message()))});
  }
}

void Agent::Start(const v1::Ticket& ticket) {
  if (ticket.node_rank() != 0) store_.Close();
  workers_ =
      std::make_shared<Workers>(Workers::Context{loop_, job_, output_, open_files_,
                                                 [this](Event event) { Post(std::move(event)); }},
                                ticket, link_.gloo_interface(ticket));
  workers_->Start();
}

void Agent::Finish(const std::optional<v1::Cause>& cause) {
  exit_code_ = cause ? cause->exit_code() : 0;
  finishing_ = true;
  output_.Finish(cause, [this] { loop_.Stop(); });
  LimitFlush(flush_limit_);
}

void Agent::LimitFlush(absl::Duration limit) {
  flush_limit_ = std::min(flush_limit_, limit);
  if (finishing_ && flush_limit_ != absl::InfiniteDuration()) flush_deadline_.Start(flush_limit_);
}

}  // namespace ptlaunch::agent
