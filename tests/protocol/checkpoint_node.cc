#include "tests/protocol/checkpoint_node.h"

#include <algorithm>
#include <csignal>
#include <ranges>
#include <utility>

#include "absl/functional/overload.h"

namespace ptlaunch::sim {

using checkpoints::Call;
using checkpoints::Chore;
using checkpoints::Outcome;

CheckpointNode::CheckpointNode(CheckpointWorld& world, Cluster::Agent& agent,
                               const v1::Holdings& fixed)
    : world_(world), agent_(agent), custodian_(absl::StrCat("node", agent.id), Seconds(15), fixed) {
  agent.workers_ignore_signals = true;
}

void CheckpointNode::Act() {
  if (!agent_.tickets.empty() && agent_.tickets.back().generation() != ticket_.generation()) {
    ticket_ = agent_.tickets.back();
    custodian_.BeginGeneration(
        {1, ticket_.generation(), ticket_.base_rank(), kWorkers, ticket_.world_size()});
    workers_.assign(kWorkers, {});
  }
  Timeline& dice = world_.timeline;
  const int choice = dice.Draw(4);
  if (choice == 0 && !agent_.plans.empty()) {
    // A newer directive may replace one that has not been sent.
    agent_.plans.erase(agent_.plans.begin(),
                       agent_.plans.begin() + dice.Draw(static_cast<int>(agent_.plans.size())));
    custodian_.TakePlan(world_.now, agent_.plans.front());
    agent_.plans.pop_front();
  } else if (choice == 1) {
    Report();
  } else if (choice == 2 && !chores_.empty()) {
    const auto next = chores_.begin() + dice.Draw(static_cast<int>(chores_.size()));
    const bool awaits_seal = next->kind == Chore::Kind::kCopy && !memory_.contains(*next->bin);
    // A disk is much slower than memory.
    if (!awaits_seal && (next->kind != Chore::Kind::kWrite || dice.OneIn(8))) {
      const Chore chore = std::move(*next);
      chores_.erase(next);
      custodian_.Finish(world_.now, chore.id, Do(chore));
    }
  } else if (const int local_rank = dice.Draw(kWorkers);
             choice == 3 && agent_.running.contains(local_rank)) {
    agent_.workers_were_signalled&& dice.OneIn(2) ? EndWorker(local_rank, /*was_stopped=*/true)
                                                  : MoveWorker(local_rank);
  }
  Advance();
}

void CheckpointNode::Advance() {
  for (const checkpoints::Effect& effect : custodian_.Advance(world_.now)) CarryOut(effect);
}

void CheckpointNode::Report() {
  if (unsent_)
    world_.cluster.Deliver(agent_, agent::HoldingsChanged{*std::exchange(unsent_, std::nullopt)});
}

// The real agent, too, reports a worker's saves before it reports that its last worker is gone.
void CheckpointNode::EndWorker(int local_rank, bool was_stopped) {
  custodian_.NoteExit(local_rank);
  Advance();
  Report();
  world_.cluster.EndWorker(agent_,
                           {.local_rank = local_rank, .signal = SIGKILL, .stopped = was_stopped});
}

bool CheckpointNode::HasReached(int64_t step) const {
  return agent_.tickets.back().generation() == ticket_.generation() &&
         std::ranges::all_of(workers_, [&](const Worker& worker) {
           return worker.doing >= Doing::kTraining && worker.doing != Doing::kFailed &&
                  worker.step >= step;
         });
}

void CheckpointNode::MoveWorker(int local_rank) {
  Worker& worker = workers_[local_rank];
  const auto call = [&](Call::Kind kind, Doing doing) {
    worker.doing = doing;
    custodian_.TakeCall(
        world_.now,
        {static_cast<uint64_t>((ticket_.generation() * kWorkers) + local_rank), kind,
         ticket_.base_rank() + local_rank, worker.step + 1, 1, absl::InfiniteDuration()});
  };
  if (worker.doing == Doing::kStarting) return call(Call::Kind::kRestore, Doing::kRestoring);
  if (worker.doing == Doing::kCopying) return call(Call::Kind::kEndSave, Doing::kEnding);
  // A step has a collective, so it needs every rank.
  const auto is_ready = [&](const CheckpointNode& node) {
    return std::ssize(node.agent_.running) == kWorkers && !node.agent_.dead &&
           node.HasReached(worker.step);
  };
  if (worker.doing == Doing::kTraining &&
      std::ranges::count_if(world_.nodes, is_ready) == ticket_.node_count())
    call(Call::Kind::kBeginSave, Doing::kAwaitingSlot);
}

CheckpointNode::Worker* CheckpointNode::WorkerOf(uint64_t call) {
  const int local_rank = static_cast<int>(call % kWorkers);
  const bool is_alive =
      std::cmp_equal(call / kWorkers, ticket_.generation()) && agent_.running.contains(local_rank);
  return is_alive ? &workers_[local_rank] : nullptr;
}

void CheckpointNode::CarryOut(const checkpoints::Effect& effect) {
  const auto answer = [&](const checkpoints::Answer& given) {
    Worker* worker = WorkerOf(given.call);
    if (worker == nullptr) return;
    if (worker->doing == Doing::kRestoring) world_.on_restored(std::nullopt, given.error);
    if (worker->doing == Doing::kEnding && given.error.empty()) world_.on_saved(++worker->step);
    worker->doing = given.error.empty() ? Doing::kTraining : Doing::kFailed;
  };
  const auto deliver = [&](const checkpoints::Deliver& given) {
    Worker* worker = WorkerOf(given.call);
    if (worker == nullptr) return;
    Content content = given.bin ? memory_.at(*given.bin) : world_.folder.at(given.step);
    content.is_damaged |= content.checkpoint.step() != given.step ||
                          (given.bin && content.first_rank != ticket_.base_rank());
    world_.on_restored(content, "");
    *worker = {Doing::kTraining, given.step};
  };
  std::visit(absl::Overload{
                 answer,
                 deliver,
                 [&](const checkpoints::Grant& grant) {
                   if (Worker* worker = WorkerOf(grant.call)) worker->doing = Doing::kCopying;
                 },
                 [&](const Chore& chore) {
                   if (chore.kind == Chore::Kind::kAllocate || chore.kind == Chore::Kind::kFetch)
                     memory_.erase(*chore.bin);
                   chores_.push_back(chore);
                 },
                 [&](const checkpoints::Notice& notice) { world_.timeline.Note(notice.text); },
                 [&](const v1::Holdings& holdings) { unsent_ = holdings; },
             },
             effect);
}

Outcome CheckpointNode::Do(const Chore& chore) {
  const v1::Checkpoint& checkpoint = chore.share.checkpoint();
  const int first_rank = chore.share.first_rank();
  Outcome outcome;
  switch (chore.kind) {
    case Chore::Kind::kSeal:
      memory_[*chore.bin] = {checkpoint, first_rank};
      break;
    case Chore::Kind::kList:
      for (const auto& [step, content] : world_.folder | std::views::reverse)
        outcome.steps.push_back(step);
      break;
    case Chore::Kind::kVerifyDisk: {
      // One file is damaged, and so only one node notices.
      const Content& files = world_.folder.at(checkpoint.step());
      if (files.is_damaged && files.first_rank % checkpoint.world_size() == first_rank)
        return {Outcome::Kind::kFailed, "a file is damaged"};
      break;
    }
    case Chore::Kind::kVerify:
    case Chore::Kind::kWrite: {
      if (memory_.at(*chore.bin).is_damaged) return {Outcome::Kind::kDamaged};
      if (chore.kind == Chore::Kind::kVerify) break;
      std::set<int>& draft =
          world_.drafts[{checkpoint.run_id(), checkpoint.generation(), checkpoint.serial()}];
      const bool is_new = draft.insert(first_rank).second;
      outcome.committed = std::ssize(draft) * kWorkers == checkpoint.world_size();
      if (is_new && outcome.committed) world_.folder[checkpoint.step()] = {checkpoint};
      break;
    }
    case Chore::Kind::kCopy:
    case Chore::Kind::kFetch:
      return Transfer(chore);
    default:
      break;
  }
  return outcome;
}

Outcome CheckpointNode::Transfer(const Chore& chore) {
  CheckpointNode& peer = world_.nodes[chore.peer.key() - 1];
  if (peer.agent_.dead || world_.timeline.OneIn(10)) return {Outcome::Kind::kInterrupted, "reset"};
  const bool fetches = chore.kind == Chore::Kind::kFetch;
  v1::Shipment request;
  request.set_kind(fetches ? v1::Shipment::FETCH : v1::Shipment::STORE);
  *request.mutable_share() = chore.share;
  request.set_generation(chore.generation);
  *request.mutable_safe() = chore.safe;
  const auto admission = peer.custodian_.Admit(request);
  if (const auto* answer = std::get_if<v1::Shipment>(&admission)) {
    if (answer->kind() == v1::Shipment::HELD) return {};
    return {answer->kind() == v1::Shipment::LATER ? Outcome::Kind::kInterrupted
                                                  : Outcome::Kind::kFailed,
            answer->reason()};
  }
  const auto& theirs = std::get<Chore>(admission);
  const Content content = fetches ? peer.memory_.at(*theirs.bin) : memory_.at(*chore.bin);
  (fetches ? memory_[*chore.bin] : peer.memory_[*theirs.bin]) = content;
  const Outcome arrived{content.is_damaged ? Outcome::Kind::kFailed : Outcome::Kind::kDone,
                        "damaged"};
  peer.custodian_.Finish(world_.now, theirs.id, fetches ? Outcome() : arrived);
  peer.Advance();
  return fetches || arrived.ok() ? arrived : Outcome{Outcome::Kind::kDamaged};
}

}  // namespace ptlaunch::sim
