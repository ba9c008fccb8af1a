#include "launcher/coordinator/exchanges.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "lib/job/capabilities.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

constexpr size_t kLargeAnswer = 4 << 10;
constexpr size_t kMostBytesInFlight = 16 << 20;
// A node that takes longer than this to confirm a large answer may be frozen or cut off.
constexpr absl::Duration kLongestFlight = absl::Milliseconds(500);
constexpr size_t kMostFailuresKept = 1024;

std::optional<topology::Group> GroupOf(const v1::Offer& offer, int world_size) {
  if (offer.strides_size() != offer.sizes_size()) return std::nullopt;
  std::vector<topology::Axis> axes;
  axes.reserve(offer.sizes_size());
  for (int i = 0; i < offer.sizes_size(); ++i) axes.push_back({offer.strides(i), offer.sizes(i)});
  if (!topology::FitsWorld(axes, world_size)) return std::nullopt;
  return topology::Group("", std::move(axes));
}

}  // namespace

void Exchanges::Update(absl::Duration now, const v1::AgentState& state, const v1::Ticket& ticket) {
  const AgentId agent = IdOf(state);
  if (state.offers().empty() && !awaited_.contains(agent)) return;
  std::set<std::string> keys;
  std::set<std::string> touched;
  for (const v1::Offer& offer : state.offers()) {
    const int64_t local_rank = int64_t{offer.rank()} - ticket.base_rank();
    if (local_rank < 0 || local_rank >= state.node().nproc() || offer.rank() < 0 ||
        offer.rank() >= ticket.world_size())
      continue;
    auto entry = by_key_.find(offer.key());
    if (entry == by_key_.end()) {
      auto group = GroupOf(offer, ticket.world_size());
      if (!group) continue;
      const absl::Duration deadline = now + absl::Milliseconds(offer.timeout_ms());
      entry = by_key_.emplace(offer.key(), Exchange{{*std::move(group), offer}, deadline}).first;
      open_.emplace(deadline, offer.key());
    }
    Exchange& exchange = entry->second;
    Gather& gather = exchange.gather;
    if (!gather.IsMember(offer.rank())) continue;
    touched.insert(offer.key());
    const bool was_settled = gather.settled();
    if (!offer.answered()) {
      keys.insert(offer.key());
      const bool packs = Can(state.node(), v1::PACKED_ANSWERS);
      if (exchange.waiting.try_emplace(agent, packs).second && was_settled)
        due_.emplace_back(agent, offer.key());
    }
    gather.Add(offer);
    if (gather.settled() && !was_settled) Announce(now, exchange);
    if (gather.all_arrived()) StopKeeping(exchange);
  }
  for (const std::string& key : std::exchange(awaited_[agent], keys)) {
    if (keys.contains(key)) continue;
    by_key_.at(key).waiting.erase(agent);
    Land({agent, key});
    touched.insert(key);
  }
  if (keys.empty()) awaited_.erase(agent);
  for (const std::string& key : touched) DropIfDone(key);
}

void Exchanges::Expire(absl::Duration now) {
  while (!open_.empty() && open_.begin()->first <= now) {
    Exchange& exchange = by_key_.at(open_.begin()->second);
    exchange.gather.TimeOut();
    Announce(now, exchange);
  }
  while (!kept_.empty() && (kept_.begin()->first <= now || kept_.size() > kMostFailuresKept)) {
    const std::string key = kept_.begin()->second;
    StopKeeping(by_key_.at(key));
    DropIfDone(key);
  }
  for (auto& [delivery, flight] : in_flight_) {
    if (flight.overdue || now - flight.since < kLongestFlight) continue;
    flight.overdue = true;
    bytes_on_time_ -= flight.bytes;
    bytes_overdue_ += flight.bytes;
  }
}

void Exchanges::FailWhereExited(absl::Duration now, const std::vector<bool>& exited) {
  for (auto entry = open_.begin(); entry != open_.end();) {
    Exchange& exchange = by_key_.at((entry++)->second);
    std::vector<int> ranks = exchange.gather.MissingRanks();
    std::erase_if(ranks, [&](int rank) { return !exited[rank]; });
    if (ranks.empty()) continue;
    exchange.gather.Fail(absl::StrCat("the job is stopping, and ", ListNumbers("rank", ranks),
                                      " ended without taking part"));
    Announce(now, exchange);
  }
}

// The exchange has just been settled.
void Exchanges::Announce(absl::Duration now, Exchange& exchange) {
  const std::string& key = exchange.gather.key();
  open_.erase({exchange.deadline, key});
  for (const auto& [agent, waiter] : exchange.waiting) due_.emplace_back(agent, key);
  if (exchange.gather.all_arrived()) return;
  exchange.kept_for_latecomers = true;
  exchange.deadline = now + absl::Milliseconds(exchange.gather.timeout_ms());
  kept_.emplace(exchange.deadline, key);
}

void Exchanges::StopKeeping(Exchange& exchange) {
  if (std::exchange(exchange.kept_for_latecomers, false))
    kept_.erase({exchange.deadline, exchange.gather.key()});
}

void Exchanges::DropIfDone(const std::string& key) {
  const Exchange& exchange = by_key_.at(key);
  if (exchange.gather.settled() && exchange.waiting.empty() && !exchange.kept_for_latecomers)
    by_key_.erase(key);
}

void Exchanges::Land(const Delivery& delivery) {
  if (const auto flight = in_flight_.extract(delivery))
    (flight.mapped().overdue ? bytes_overdue_ : bytes_on_time_) -= flight.mapped().bytes;
}

std::set<AgentId> Exchanges::TakeWoken(absl::Duration now) {
  std::set<AgentId> woken;
  const auto deliver_first = [&](std::deque<Delivery>& queue) {
    Delivery delivery = std::move(queue.front());
    queue.pop_front();
    const auto& [agent, key] = delivery;
    const auto entry = by_key_.find(key);
    if (entry == by_key_.end() || !entry->second.gather.settled()) return;
    const auto waiter = entry->second.waiting.find(agent);
    if (waiter == entry->second.waiting.end() || waiter->second.answer != nullptr) return;
    const rpc::SharedPart& answer = entry->second.gather.Answer(waiter->second.takes_packed);
    if (answer->size() >= kLargeAnswer) {
      if (&queue == &due_) return due_and_large_.push_back(std::move(delivery));
      in_flight_[delivery] = {answer->size(), now};
      bytes_on_time_ += answer->size();
    }
    waiter->second.answer = answer;
    woken.insert(agent);
  };
  while (!due_.empty()) deliver_first(due_);
  // Each overdue answer gives up its turn and adds another. So the number of turns doubles for as
  // long as the nodes stay silent, and many frozen nodes delay the rest little more than a few do.
  while (!due_and_large_.empty() && bytes_on_time_ < kMostBytesInFlight + bytes_overdue_)
    deliver_first(due_and_large_);
  return woken;
}

std::vector<rpc::SharedPart> Exchanges::AnswersFor(AgentId agent) const {
  std::vector<rpc::SharedPart> answers;
  const auto keys = awaited_.find(agent);
  if (keys == awaited_.end()) return answers;
  for (const std::string& key : keys->second) {
    if (const rpc::SharedPart& answer = by_key_.at(key).waiting.at(agent).answer)
      answers.push_back(answer);
  }
  return answers;
}

}  // namespace ptlaunch::coordinator
