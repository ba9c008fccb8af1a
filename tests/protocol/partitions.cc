#include "tests/protocol/partitions.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/layout_message.h"
#include "tests/protocol/mesh.h"

namespace ptlaunch {
namespace sim {
namespace {

using Machine = Mesh::Machine;

// Every node has joined, and has heard of all others, before the first fault. A node that joins one
// side of a partition later is beyond what any side can know; see docs/failures.md.
constexpr Duration kFirstFault = Seconds(15);
constexpr Duration kLimit = Seconds(3000);

enum class Fault : uint8_t {
  kSplit,
  kIsolate,
  kCutOneWay,
  kKill,
  kUnplug,
  kPause,
  kSignal,
  kDrain,
  kSicken,
  kFailWorker
};
constexpr auto kFaultNames =
    std::to_array<std::string_view>({"split", "isolate", "cut one way", "kill", "unplug", "pause",
                                     "signal", "drain", "sicken", "fail a worker"});

class Storm {
 public:
  explicit Storm(uint32_t seed)
      : timeline_(seed),
        referee_(timeline_, settings_, /*embedded=*/true),
        mesh_(timeline_, referee_, settings_) {
    settings_.set_job_id("job");
    settings_.set_max_nodes(2 + timeline_.Draw(2));
    settings_.set_min_nodes(timeline_.OneIn(3) ? 1 + timeline_.Draw(settings_.max_nodes())
                                               : settings_.max_nodes());
    settings_.set_max_restarts(100'000);
    *settings_.mutable_layout() = ToMessage({});
    slots_ = settings_.max_nodes() + 1 + timeline_.Draw(2);
    if (timeline_.OneIn(3)) lemon_ = 1 + timeline_.Draw(slots_);
    mesh_.work_ends = kStorm;
    mesh_.on_start = [this](Machine& machine) { OnStart(machine); };
    timeline_.Note(absl::StrCat("nodes ", settings_.min_nodes(), ":", settings_.max_nodes(), " of ",
                                slots_, ", lemon n", lemon_));
  }

  // Random faults almost never lead to a reclaim, which takes three steps in order: a failover that
  // node 0 survives, the loss of every node to spare, and the loss of the successor.
  void SteerToReclaim() {
    timeline_.At(kFirstFault, [this] { Partition(Fault::kIsolate, 0, kFirstFault + Seconds(18)); });
    timeline_.At(kFirstFault + Seconds(25), [this] {
      int to_spare = slots_ - settings_.min_nodes();
      for (int slot = 1; slot < slots_; ++slot) {
        Machine* machine = mesh_.At(slot);
        if (machine == nullptr || (!machine->coordinates() && to_spare > 0)) {
          --to_spare;
          if (machine != nullptr) mesh_.Crash(*machine, /*silently=*/false);
        }
      }
    });
    timeline_.At(kFirstFault + Seconds(26) + timeline_.Within(Seconds(8)), [this] {
      if (Machine* coordinator = FindCoordinator()) mesh_.Crash(*coordinator, timeline_.OneIn(4));
    });
  }

  PartitionResult Run() {
    for (int slot = 0; slot < slots_; ++slot) mesh_.Add(slot);
    for (int faults = 1 + timeline_.Draw(5); faults > 0; --faults)
      timeline_.At(kFirstFault + timeline_.Within(kStorm - kFirstFault), [this] { Inject(); });
    timeline_.At(kStorm + timeline_.Within(Seconds(20)), [this] { Supervise(); });
    while (referee_.violation().empty() && !mesh_.succeeded() && timeline_.Step()) {
    }
    return {{referee_.violation(), mesh_.succeeded(), static_cast<int>(started_.size()),
             timeline_.transcript()},
            mesh_.takeovers(),
            mesh_.reclaims(),
            mesh_.evictions()};
  }

 private:
  using Key = std::pair<uint64_t, int64_t>;  // A generation's coordinator and number.
  static Key KeyOf(const v1::Ticket& ticket) {
    return {ticket.coordinator_id(), ticket.generation()};
  }

  // Replaces lost nodes, as a scheduler would.
  void Supervise() {
    referee_.Require(timeline_.now() < kLimit, "a healed cluster did not finish its job");
    for (int slot = 0; slot < slots_; ++slot) {
      if (mesh_.At(slot) == nullptr) mesh_.Add(slot);
    }
    timeline_.After(Seconds(5), [this] { Supervise(); });
  }

  void OnStart(Machine& machine) {
    const v1::Ticket& ticket = machine.workers->ticket();
    started_[KeyOf(ticket)] = ticket;
    const v1::Ticket last = std::exchange(last_tickets_[machine.facts.agent_id()], ticket);
    referee_.Require(
        last.run_id() != ticket.run_id() || last.generation() + 1 != ticket.generation() ||
            last.coordinator_id() != ticket.coordinator_id() ||
            last.node_count() != ticket.node_count() || last.node_rank() == ticket.node_rank(),
        "a survivor's ranks moved");
    CheckOneCoordinatorRuns();
    if (std::cmp_equal(machine.facts.agent_id(), lemon_) && !ticket.checks_pairs()) {
      timeline_.After(timeline_.Within(Seconds(1)), [workers = std::weak_ptr(machine.workers)] {
        if (const auto alive = workers.lock()) alive->FailAsLemon();
      });
    }
  }

  // A generation runs while its coordinator is in office and every member's workers are at work.
  void CheckOneCoordinatorRuns() {
    std::map<Key, int> at_work;
    for (const Machine& machine : mesh_.machines()) {
      if (machine.workers && machine.workers->at_work())
        ++at_work[KeyOf(machine.workers->ticket())];
    }
    std::map<uint64_t, uint64_t> coordinators;  // By run.
    for (const auto& [key, members] : at_work) {
      const v1::Ticket& ticket = started_.at(key);
      const bool is_led = std::ranges::any_of(mesh_.machines(), [&](const Machine& machine) {
        return machine.hub_id == ticket.coordinator_id() && machine.coordinates();
      });
      if (members < ticket.node_count() || !is_led) continue;
      referee_.Require(coordinators.emplace(ticket.run_id(), key.first).first->second == key.first,
                       "two coordinators each run a generation");
    }
  }

  Machine* FindCoordinator() {
    const auto found = std::ranges::find_if(mesh_.machines(), &Machine::coordinates);
    return found == mesh_.machines().end() ? nullptr : &*found;
  }

  void Inject() {
    Machine* coordinator = FindCoordinator();
    Machine* victim = timeline_.OneIn(2) ? coordinator : mesh_.At(timeline_.Draw(slots_));
    if (victim == nullptr) return;
    const Duration until = std::min(timeline_.now() + timeline_.Within(Seconds(70)), kStorm);
    const int kind = timeline_.OneIn(4) ? 0 : timeline_.Draw(kFaultNames.size());
    timeline_.Note(absl::StrCat("fault on ", victim->facts.hostname(), ": ", kFaultNames[kind],
                                ", until ", absl::ToInt64Milliseconds(until)));
    switch (const auto fault = static_cast<Fault>(kind)) {
      case Fault::kSplit:
      case Fault::kIsolate:
      case Fault::kCutOneWay:
        return Partition(fault, victim->slot, until);
      case Fault::kKill:
      case Fault::kUnplug:
        return mesh_.Crash(*victim, /*silently=*/fault == Fault::kUnplug);
      case Fault::kPause:
        return victim->process.PauseUntil(until);
      case Fault::kSignal:
        return mesh_.ToAgent(*victim, agent::StopSignalled{SIGTERM});
      case Fault::kDrain:
        if (coordinator != nullptr) mesh_.Drain(*coordinator, *victim);
        return;
      case Fault::kSicken: {
        agent::DevicesChecked checked;
        checked.health.set_grade(v1::Health::FAULTY);
        checked.health.set_finding("a GPU is lost");
        return mesh_.ToAgent(*victim, checked);
      }
      case Fault::kFailWorker:
        if (victim->workers) victim->workers->FailOne();
        return;
    }
  }

  void Partition(Fault fault, int victim, Duration until) {
    std::string sides(slots_, 'a');
    for (char& side : sides) side = fault != Fault::kIsolate && timeline_.OneIn(2) ? 'b' : 'a';
    sides[victim] = timeline_.OneIn(4) ? 'c' : 'b';
    timeline_.Note("the sides are " + sides);
    for (int from = 0; from < slots_; ++from) {
      for (int to = 0; to < slots_; ++to) {
        if (fault == Fault::kCutOneWay ? sides[from] < sides[to] : sides[from] != sides[to])
          mesh_.Cut(from, to, until);
      }
    }
  }

  Timeline timeline_;
  v1::Settings settings_;
  Referee referee_;
  Mesh mesh_;
  int slots_ = 0;
  // The agent id of the node that fails in every generation, or 0.
  int lemon_ = 0;
  std::map<Key, v1::Ticket> started_;
  std::map<uint64_t, v1::Ticket> last_tickets_;  // By agent id.
};

}  // namespace
}  // namespace sim

PartitionResult SimulatePartitions(uint32_t seed) {
  sim::Storm storm(seed);
  if (seed % 10 == 9) storm.SteerToReclaim();
  return storm.Run();
}

}  // namespace ptlaunch
