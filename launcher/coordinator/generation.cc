#include "launcher/coordinator/generation.h"

#include <algorithm>
#include <utility>

#include "lib/failure/signature.h"
#include "lib/job/history.h"

namespace ptlaunch::coordinator {

using v1::AgentState;

Generation::Generation(absl::Duration now, v1::Ticket shared,
                       std::optional<v1::Directive::OpenStore> open_store)
    : shared_(std::move(shared)),
      began_(now),
      open_store_(std::move(open_store)),
      exited_(shared_.world_size()),
      watch_(shared_.node_count()) {}

Generation::Stage Generation::stage() const {
  if (open_store_) return Stage::kOpeningStore;
  return blame_.cause() ? Stage::kStopping : Stage::kRunning;
}

void Generation::AddMember(const AgentState& state, v1::Ticket ticket) {
  members_[IdOf(state)] = {std::move(ticket), state.node().nproc()};
  watch_.AddMember(state);
}

void Generation::WriteOff(int absent) {
  ended_count_ += absent;
  std::vector<bool> is_held(exited_.size());
  for (const auto& [id, member] : members_) {
    const int64_t first = member.ticket.base_rank();
    const int64_t end = std::min(first + member.nproc, std::ssize(is_held));
    for (int64_t rank = std::max<int64_t>(first, 0); rank < end; ++rank) is_held[rank] = true;
  }
  for (int64_t rank = 0; rank < std::ssize(is_held); ++rank) {
    if (!is_held[rank]) MarkExited(rank);
  }
}

void Generation::RemoveMember(const AgentState& last) {
  MarkEnded(members_.at(IdOf(last)), last);
  members_.erase(IdOf(last));
}

void Generation::TakeStorePort(const AgentState& state) {
  if (state.store_generation() == number() && member(IdOf(state)).ticket.node_rank() == 0)
    store_port_ = state.store_port();
}

void Generation::Start() {
  open_store_.reset();
  for (auto& [id, member] : members_) member.ticket.set_store_port(*store_port_);
}

void Generation::TakeReport(absl::Duration now, const AgentState& state) {
  Member& member = members_.at(IdOf(state));
  blame_.NoteAlive(IdOf(state));
  watch_.TakeReport(state);
  training_.TakeReport(now, state, member.ticket.base_rank());
  exchanges_.Update(now, state, member.ticket);
  for (const int rank : state.exited_ranks()) MarkExited(rank);
  if (!state.busy()) MarkEnded(member, state);
}

void Generation::ExpireExchanges(absl::Duration now) {
  exchanges_.Expire(now);
  // A worker that waited for an exited rank would be killed before it had saved its state.
  if (stage() == Stage::kStopping && !holds()) exchanges_.FailWhereExited(now, exited_);
}

void Generation::MarkEnded(Member& member, const AgentState& state) {
  if (std::exchange(member.ended, true)) return;
  ++ended_count_;
  for (int64_t i = 0; i < member.nproc; ++i) MarkExited(member.ticket.base_rank() + i);
  if (state.generation() != number()) return;
  if (state.succeeded()) ++succeeded_count_;
  stopped_ranks_ += state.stopped_workers();
  failed_ranks_ += state.failed_workers();
  blame_.NoteEvidence(state.failure());
  if (!IsOwnFailure(state.failure())) return;
  Likeness& likeness = likenesses_[SignatureOf(state.failure())];
  if (likeness.ranks == 0) likeness.first_host = state.node().hostname();
  likeness.on_several_hosts |= likeness.first_host != state.node().hostname();
  likeness.ranks += std::clamp(state.failed_alike(), 1, member.nproc);
}

Generation::Likeness Generation::LikenessOf(const std::string& signature) const {
  const auto entry = likenesses_.find(signature);
  return entry == likenesses_.end() ? Likeness() : entry->second;
}

bool Generation::EndSecondLookIfDue(absl::Duration now) {
  if (!second_look_ends_ || now < *second_look_ends_) return false;
  second_look_ends_.reset();
  return true;
}

void Generation::MarkExited(int64_t rank) {
  if (rank >= 0 && rank < std::ssize(exited_)) exited_[rank] = true;
}

v1::Generation Generation::Summary(absl::Duration now) const {
  v1::Generation entry = StartOf(shared_);
  entry.set_stopped_ranks(stopped_ranks_);
  entry.set_failed_ranks(failed_ranks_);
  training_.CopyTo(now, entry);
  return entry;
}

void Generation::Account(int64_t unix_millis, v1::Generation& entry) const {
  entry.set_stopped_ms(timekeeper_.stopped_ms());
  AccountFor(shared_, timekeeper_.SightingAt(unix_millis), entry);
}

}  // namespace ptlaunch::coordinator
