#include "tests/protocol/checkpoints.h"

#include <algorithm>
#include <csignal>
#include <iterator>

#include "lib/job/checkpoint_order.h"
#include "tests/protocol/checkpoint_node.h"

namespace ptlaunch {
namespace {

using sim::CheckpointNode;
using sim::Content;

class Storm {
 public:
  explicit Storm(uint32_t seed) : dice_(seed) {
    world_.has_folder = !dice_.OneIn(3);
    world_.on_restored = std::bind_front(&Storm::JudgeRestore, this);
    world_.on_saved = [this](int64_t step) { highest_saved_ = std::max(highest_saved_, step); };
    fixed_.set_replicas(1);
    if (world_.has_folder) fixed_.set_disk_interval_ms(dice_.OneIn(2) ? 0 : 2000);
    size_ = 2 + dice_.Draw(3);
    is_elastic_ = world_.has_folder && size_ > 2 && dice_.OneIn(2);
    cluster_.care.evict_after = 0;
    cluster_.timeouts.last_call = absl::Seconds(1);
    cluster_.Configure(is_elastic_ ? size_ - 1 : size_, size_, 100, /*static_ranks=*/false);
    for (int i = 0; i < size_; ++i) AddNode();
  }

  CheckpointResult Run() {
    constexpr int kFaults = 6;
    for (int fault = 0; AwaitTraining() && fault < kFaults; ++fault) Strike();
    if (violation_.empty() && !has_failed_) Stop();
    return {violation_, dice_.transcript()};
  }

 private:
  void AddNode() {
    Cluster::Agent& agent = cluster_.Add(absl::StrCat("node", nodes_.size() + 1), 0, nodes_.empty(),
                                         CheckpointNode::kWorkers);
    fixed_.set_key(agent.id);
    nodes_.emplace_back(world_, agent, fixed_);
  }

  // Node 1 hosts the coordinator, and is the last to exit.
  CheckpointNode& AnyNode() {
    while (true) {
      CheckpointNode& node = nodes_[dice_.Draw(static_cast<int>(nodes_.size()))];
      if (!node.agent().dead) return node;
    }
  }

  void Step() {
    AnyNode().Act();
    if (!dice_.OneIn(40)) return;
    world_.now += kTickInterval;
    cluster_.Pass(kTickInterval);
  }

  // Lets the job restart and train for a while. Returns false if the storm is over.
  bool AwaitTraining() {
    const auto is_over = [this] { return !violation_.empty() || has_failed_; };
    // Until a new save is safe, a restored share may have no replica.
    for (int steps = 0; !is_over() && (!has_restored_ || highest_saved_ < restored_step_ + 2);
         ++steps) {
      if (steps == 100'000) Break("the job makes no progress");
      Step();
    }
    for (int steps = dice_.Draw(300); steps > 0 && !is_over(); --steps) Step();
    return !is_over();
  }

  void Strike() {
    generation_before_ = Generation();
    const bool is_small = std::ranges::count(nodes_, false, [](const auto& node) {
                            return node.agent().dead;
                          }) < size_;
    CheckpointNode& victim = AnyNode();
    if (is_small) {
      dice_.Note("a node joins");
      AddNode();
      while (!nodes_.front().agent().workers_were_signalled) Step();
    } else if (&victim != &nodes_.front() && dice_.OneIn(2)) {
      dice_.Note(absl::StrCat("node", victim.agent().id, " is lost"));
      cluster_.Crash(victim.agent());
      if (!is_elastic_ || dice_.OneIn(2)) AddNode();
    } else {
      dice_.Note(absl::StrCat("a worker on node", victim.agent().id, " is killed"));
      victim.EndWorker(dice_.Draw(CheckpointNode::kWorkers), /*was_stopped=*/false);
    }
    while (Generation() == generation_before_ && violation_.empty()) Step();
    BeginGeneration();
  }

  // No node has acted on its new ticket yet, so all damage comes before the verification.
  void BeginGeneration() {
    const int damages = dice_.OneIn(2) ? 0 : dice_.Draw(5);
    for (int i = 0; i < damages; ++i) Damage();
    was_damaged_ |= damages > 0;
    least_step_ = was_damaged_ ? 0 : highest_saved_ - 1;
    newest_whole_ = NewestWhole();
    dice_.Note(absl::StrCat("step ", newest_whole_, " exists in full"));
    had_safe_step_ = true;
    has_restored_ = false;
    highest_saved_ = 0;
  }

  void Damage() {
    Content* content = nullptr;
    if (auto& memory = AnyNode().memory(); !dice_.OneIn(4) && !memory.empty()) {
      content = &std::next(memory.begin(), dice_.Draw(static_cast<int>(memory.size())))->second;
    } else if (!world_.folder.empty()) {
      content = &world_.folder.rbegin()->second;
      content->first_rank = CheckpointNode::kWorkers *
                            dice_.Draw(content->checkpoint.world_size() / CheckpointNode::kWorkers);
    }
    if (content == nullptr) return;
    content->is_damaged = true;
    dice_.Note(absl::StrCat("a copy of step ", content->checkpoint.step(), " is damaged"));
  }

  // 0 if no step exists in full.
  int64_t NewestWhole() {
    int64_t newest = 0;
    for (const auto& [step, files] : world_.folder) newest = files.is_damaged ? newest : step;
    std::map<decltype(KeyOf({})), std::set<int>> shares;
    for (CheckpointNode& node : nodes_) {
      for (const auto& [bin, content] : node.memory()) {
        const v1::Checkpoint& checkpoint = content.checkpoint;
        if (node.agent().dead || content.is_damaged || IsGivenUp(checkpoint)) continue;
        std::set<int>& held = shares[KeyOf(checkpoint)];
        held.insert(content.first_rank);
        if (std::ssize(held) * CheckpointNode::kWorkers == checkpoint.world_size())
          newest = std::max(newest, checkpoint.step());
      }
    }
    return newest;
  }

  // What was saved before the last restore only waits to be overwritten.
  bool IsGivenUp(const v1::Checkpoint& checkpoint) const {
    return checkpoint.generation() < restored_generation_;
  }

  int64_t Generation() const {
    const auto& tickets = nodes_.front().agent().tickets;
    return tickets.empty() ? 0 : tickets.back().generation();
  }

  void JudgeRestore(const std::optional<Content>& content, const std::string& error) {
    const v1::Checkpoint got = content ? content->checkpoint : v1::Checkpoint();
    if (std::exchange(has_restored_, true)) {
      if (!Same(got, restored_) || has_failed_ == error.empty()) Break("ranks disagree");
    } else {
      dice_.Note(absl::StrCat("generation ", Generation(), " gets step ", got.step(), " ", error));
      restored_ = got;
      restored_step_ = got.step();
      restored_generation_ = Generation();
      has_failed_ = !error.empty();
    }
    if (content && content->is_damaged) Break("a rank has damaged bytes");
    if (got.step() < least_step_) Break("too many saves were lost");
    if (got.step() < newest_whole_) Break("a newer checkpoint exists in full");
    if (!content && error.empty() && had_safe_step_)
      Break("the job starts from scratch in silence");
  }

  void Stop() {
    v1::ControlRequest request;
    request.set_action(v1::ControlRequest::STOP);
    cluster_.DeliverToCoordinator(coordinator::Command{.request = request});
    while (!nodes_.front().agent().dead) Step();
    const int64_t on_disk = world_.folder.empty() ? 0 : world_.folder.rbegin()->first;
    for (CheckpointNode& node : nodes_) node.agent().dead = node.agent().exit_code == std::nullopt;
    if (world_.has_folder && on_disk < NewestWhole()) Break("the last checkpoint is not on disk");
  }

  void Break(std::string_view promise) {
    if (violation_.empty()) violation_ = promise;
  }

  sim::Timeline dice_;
  Cluster cluster_;
  std::deque<CheckpointNode> nodes_;
  sim::CheckpointWorld world_{.cluster = cluster_, .timeline = dice_, .nodes = nodes_};
  v1::Holdings fixed_;
  int size_ = 0;
  bool is_elastic_ = false;
  bool was_damaged_ = false;
  std::string violation_;

  // About the present generation.
  int64_t generation_before_ = 0;
  int64_t newest_whole_ = 0;
  int64_t least_step_ = 0;
  bool had_safe_step_ = false;
  bool has_restored_ = false;
  bool has_failed_ = false;
  v1::Checkpoint restored_;
  int64_t restored_step_ = 0;
  int64_t restored_generation_ = 0;
  int64_t highest_saved_ = 0;
};

}  // namespace

CheckpointResult SimulateCheckpoints(uint32_t seed) { return Storm(seed).Run(); }

}  // namespace ptlaunch
