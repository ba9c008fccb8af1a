#include "launcher/coordinator/exchanges.h"

#include "absl/strings/str_cat.h"
#include "lib/text/text.h"
#include "lib/worker/wire.h"

namespace ptlaunch::coordinator {
namespace {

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
  const AgentId agent = state.node().agent_id();
  if (state.offers().empty() && !awaited_.contains(agent)) return;
  std::set<std::string> keys;
  for (const v1::Offer& offer : state.offers()) {
    const auto group = GroupOf(offer, ticket.world_size());
    const int64_t local_rank = int64_t{offer.rank()} - ticket.base_rank();
    if (!group || local_rank < 0 || local_rank >= state.node().nproc()) continue;
    const absl::Duration deadline = now + absl::Milliseconds(offer.timeout_ms());
    const auto [entry, is_new] = by_key_.try_emplace(
        offer.key(), Exchange{*group, offer.rank(), offer.purpose(), offer.timeout_ms(), deadline});
    Exchange& exchange = entry->second;
    if (is_new) {
      exchange.answer.set_key(offer.key());
      deadlines_.emplace(deadline, offer.key());
    }
    // Only a member may wait for the answer.
    if (exchange.group.Index(offer.rank()) != exchange.group.Index(exchange.rank)) continue;
    if (!offer.answered()) {
      keys.insert(offer.key());
      if (exchange.waiting.insert(agent).second && exchange.settled) woken_.insert(agent);
    }
    if (!exchange.settled) Add(exchange, offer);
    DropIfDone(offer.key());
  }
  for (const std::string& key : std::exchange(awaited_[agent], keys)) {
    if (keys.contains(key)) continue;
    by_key_.at(key).waiting.erase(agent);
    DropIfDone(key);
  }
  if (keys.empty()) awaited_.erase(agent);
}

void Exchanges::Add(Exchange& exchange, const v1::Offer& offer) {
  const int place = exchange.group.RankIn(offer.rank());
  if (!exchange.arrived.insert(place).second) return;
  if (offer.purpose() != exchange.purpose) {
    return Settle(exchange,
                  absl::StrCat("rank ", exchange.rank, " asks for ", exchange.purpose,
                               ", but rank ", offer.rank(), " asks for ", offer.purpose()));
  }
  exchange.bytes += offer.payload().size();
  if (exchange.bytes > wire::kMaxGathered) {
    return Settle(exchange, absl::StrCat("the members' data is over the limit of ",
                                         wire::kMaxGathered, " bytes"));
  }
  if (!offer.payload().empty()) (*exchange.answer.mutable_payloads())[place] = offer.payload();
  if (std::ssize(exchange.arrived) == exchange.group.size()) Settle(exchange, "");
}

void Exchanges::Expire(absl::Duration now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Exchange& exchange = by_key_.at(deadlines_.begin()->second);
    std::vector<int> missing;
    for (int place = 0; place < exchange.group.size(); ++place) {
      if (!exchange.arrived.contains(place))
        missing.push_back(exchange.group.Member(exchange.rank, place));
    }
    Settle(exchange,
           absl::StrCat("timed out after ", InSeconds(absl::Milliseconds(exchange.timeout_ms)),
                        ": ", ListNumbers("rank", missing), " never asked (",
                        exchange.arrived.size(), " of ", exchange.group.size(), " did)"));
  }
}

void Exchanges::Settle(Exchange& exchange, const std::string& error) {
  exchange.settled = true;
  exchange.arrived = {};
  exchange.answer.set_error(Printable(error));
  if (!error.empty()) exchange.answer.clear_payloads();
  deadlines_.erase({exchange.deadline, exchange.answer.key()});
  woken_.insert(exchange.waiting.begin(), exchange.waiting.end());
}

// An error stays, for members that come late.
void Exchanges::DropIfDone(const std::string& key) {
  const Exchange& exchange = by_key_.at(key);
  if (exchange.settled && exchange.waiting.empty() && exchange.answer.error().empty())
    by_key_.erase(key);
}

void Exchanges::AddAnswers(AgentId agent, v1::Directive& directive) const {
  const auto keys = awaited_.find(agent);
  if (keys == awaited_.end()) return;
  for (const std::string& key : keys->second) {
    if (const Exchange& exchange = by_key_.at(key); exchange.settled)
      *directive.add_answers() = exchange.answer;
  }
}

}  // namespace ptlaunch::coordinator
