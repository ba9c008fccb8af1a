#include "tests/protocol/simulation.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "lib/job/layout_message.h"
#include "tests/protocol/world.h"

namespace ptlaunch {
namespace sim {
namespace {

constexpr Duration kLimit = Seconds(2500);
constexpr int kAmpleBudget = 1000;

enum class Fault : uint8_t {
  kFailWorker,
  kHang,
  kReset,
  kMute,
  kDeafen,
  kCut,
  kPause,
  kCrash,
  kSignal,
  kPauseDaemon,
  kReplaceCoordinator,
  kCommand,
};
constexpr auto kFaultNames = std::to_array<std::string_view>(
    {"fail a worker", "hang", "reset", "mute", "deafen", "cut", "pause", "crash", "signal",
     "pause the daemon", "replace the coordinator", "command"});

// One seed's job, the faults that it meets, and the scheduler that replaces its nodes.
class Scenario {
 public:
  Scenario(uint32_t seed, bool record)
      : timeline_(seed),
        embedded_(seed % 3 == 0),
        referee_(timeline_, settings_, embedded_),
        world_(timeline_, referee_, settings_, embedded_, record) {
    settings_.set_job_id("job");
    settings_.set_static_ranks(timeline_.OneIn(4));
    settings_.set_max_nodes(2 + timeline_.Draw(3));
    const int size = settings_.max_nodes();
    settings_.set_min_nodes(settings_.static_ranks() ? size : 1 + timeline_.Draw(size));
    settings_.set_max_restarts(timeline_.OneIn(3) ? timeline_.Draw(3) : kAmpleBudget);
    settings_.set_hang_timeout_ms(timeline_.OneIn(3) ? 10'000 : 0);
    *settings_.mutable_layout() = ToMessage({});
    slots_.resize(size + (settings_.static_ranks() ? 0 : timeline_.Draw(3)));
    world_.work_ends = timeline_.Within(kStorm + Seconds(20));
    timeline_.Note(absl::StrCat(embedded_ ? "embedded" : "daemon",
                                settings_.static_ranks() ? ", static" : "", ", nodes ",
                                settings_.min_nodes(), ":", size, " of ", slots_.size(),
                                ", restarts ", settings_.max_restarts()));
  }

  SimulationResult Run() {
    if (!embedded_) world_.StartDaemon();
    Submit(Seconds(5), /*all_died=*/{});
    for (int faults = timeline_.Draw(12); faults > 0; --faults)
      timeline_.At(timeline_.Within(kStorm), [this] { InjectAny(); });
    if (timeline_.OneIn(3)) timeline_.At(world_.work_ends, [this] { InjectAny(); });
    if (timeline_.OneIn(4))
      timeline_.At(Seconds(8) + timeline_.Within(Seconds(15)), [this] { EndAndResubmit(); });
    timeline_.At(Seconds(6), [this] { Supervise(); });
    while (referee_.violation().empty() && timeline_.Step()) {
    }
    referee_.Require(world_.succeeded() || settings_.max_restarts() != kAmpleBudget,
                     "a healed cluster with restarts left did not finish its job");
    referee_.Require(world_.unanswered_commands() == 0, "a command got no reply");
    return {referee_.violation(), world_.succeeded(), referee_.generations(),
            timeline_.transcript()};
  }

 private:
  static bool IsAlive(const Node* node) { return node != nullptr && !node->process.dead(); }

  bool AllAreDead() {
    return std::ranges::none_of(world_.nodes(), [](const Node& node) { return IsAlive(&node); });
  }

  // Slot 0 is the node at the endpoint, and a slot's number is its static node rank.
  void Fill(size_t slot, Duration all_died) {
    if (IsAlive(slots_[slot]) || (embedded_ && slot == 0 && world_.host() != nullptr)) return;
    const Node& node =
        *(slots_[slot] = &world_.AddNode(static_cast<int>(slot), embedded_ && slot == 0));
    referee_.NodeStarted(node.id(), node.facts.nproc(), all_died);
  }

  void Submit(Duration spread, Duration all_died) {
    for (size_t slot = 0; slot < slots_.size(); ++slot)
      timeline_.After(timeline_.Within(spread), [=, this] { Fill(slot, all_died); });
  }

  // Replaces lost nodes, as a scheduler would, while the job can still succeed.
  void Supervise() {
    if (settings_.max_restarts() == kAmpleBudget && !world_.succeeded() && !between_runs_) {
      for (size_t slot = 0; slot < slots_.size(); ++slot) Fill(slot, {});
    }
    referee_.Require(timeline_.now() < kLimit, "a healed cluster did not converge");
    const bool is_over = timeline_.now() > kStorm + Seconds(10) && AllAreDead();
    is_over ? world_.Close() : timeline_.After(Seconds(5), [this] { Supervise(); });
  }

  // The user ends the job and submits it again under the same id.
  void EndAndResubmit() {
    const int how = timeline_.Draw(4);
    timeline_.Note(absl::StrCat("the job is ended in way ", how));
    referee_.Fault();
    between_runs_ = true;
    Duration again = timeline_.now() + timeline_.Within(Seconds(3));
    if (how == 3) {
      // One node misses the end, and wakes up after the daemon has been restarted.
      if (Node* frozen = slots_.back(); IsAlive(frozen))
        frozen->process.PauseUntil(kStorm - timeline_.Within(Seconds(10)));
      if (slots_[0] != nullptr) world_.RunCommand(v1::ControlRequest::STOP, *slots_[0]);
      again += Seconds(20);
      timeline_.At(kStorm - Seconds(5) - timeline_.Within(Seconds(15)),
                   [this] { ReplaceCoordinator(timeline_.now() + timeline_.Within(Seconds(5))); });
    } else {
      for (Node& node : world_.nodes()) {
        referee_.Fault();
        how == 2 ? world_.Signal(node) : world_.Crash(node, /*silently=*/how == 1);
      }
      again = std::max(again, world_.LastArrival());
    }
    std::ranges::fill(slots_, nullptr);
    timeline_.At(again, [this] {
      between_runs_ = false;
      Submit(Seconds(1), AllAreDead() ? timeline_.now() : Duration());
    });
  }

  void ReplaceCoordinator(Duration time) {
    referee_.Fault();
    if (!embedded_) {
      world_.KillDaemon(/*silently=*/timeline_.OneIn(4));
      return timeline_.At(time, [this] { world_.StartDaemon(); });
    }
    if (world_.host() == nullptr) return;
    world_.Crash(*world_.host(), /*silently=*/timeline_.OneIn(4));
    timeline_.At(time, [this] { Fill(0, {}); });
  }

  void InjectAny() {
    auto& nodes = world_.nodes();
    if (nodes.empty() || timeline_.now() >= kStorm) return;
    Node& node = nodes[timeline_.Draw(static_cast<int>(nodes.size()))];
    const Duration until =
        std::min(timeline_.now() + timeline_.Within(Seconds(timeline_.OneIn(2) ? 12 : 30)), kStorm);
    const int kind = timeline_.Draw(kFaultNames.size());
    timeline_.Note(absl::StrCat("fault on ", node.facts.hostname(), ": ", kFaultNames[kind],
                                ", until ", absl::ToInt64Milliseconds(until)));
    referee_.Fault();
    Inject(static_cast<Fault>(kind), node, until);
  }

  void Inject(Fault fault, Node& node, Duration until) {
    switch (fault) {
      case Fault::kFailWorker:
        if (node.workers) node.workers->FailOne();
        return;
      case Fault::kHang:
        if (settings_.hang_timeout_ms() == 0) return;
        referee_.WorkersHang();
        for (Node& each : world_.nodes()) {
          if (each.workers) each.workers->Hang();
        }
        return;
      case Fault::kReset:
        return world_.ResetStream(node);
      case Fault::kMute:
      case Fault::kDeafen:
      case Fault::kCut:
        if (fault != Fault::kDeafen) node.mute_until = until;
        if (fault != Fault::kMute) node.deaf_until = until;
        return;
      case Fault::kPause:
        return node.process.PauseUntil(until);
      case Fault::kCrash:
        return world_.Crash(node, /*silently=*/timeline_.OneIn(2));
      case Fault::kSignal:
        return world_.Signal(node);
      case Fault::kPauseDaemon:
        return world_.PauseDaemon(until);
      case Fault::kReplaceCoordinator:
        return ReplaceCoordinator(until);
      case Fault::kCommand:
        return world_.RunCommand(static_cast<v1::ControlRequest::Action>(timeline_.Draw(4)), node);
    }
  }

  Timeline timeline_;
  bool embedded_;
  v1::Settings settings_;
  Referee referee_;
  World world_;
  std::vector<Node*> slots_;
  bool between_runs_ = false;
};

}  // namespace
}  // namespace sim

SimulationResult Simulate(uint32_t seed, bool record) { return sim::Scenario(seed, record).Run(); }

}  // namespace ptlaunch
