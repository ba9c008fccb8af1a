#include "launcher/coordinator/catalog.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "lib/job/checkpoint_order.h"

namespace ptlaunch::coordinator {
namespace {

bool IsWhole(const CatalogEntry& entry) {
  int64_t next = 0;
  for (const auto& [first_rank, copies] : entry.shares) {
    if (first_rank != next) return false;
    next += copies.count;
  }
  return next == entry.checkpoint.world_size();
}

}  // namespace

std::vector<CatalogEntry> WholeCheckpoints(const Roster& roster) {
  std::map<decltype(KeyOf({})), CatalogEntry> entries;
  for (const auto& [id, node] : roster.nodes()) {
    for (const v1::Share& share : node.state.holdings().shares()) {
      CatalogEntry& entry = entries[KeyOf(share.checkpoint())];
      entry.checkpoint = share.checkpoint();
      entry.shares[share.first_rank()].count = share.count();
      entry.shares[share.first_rank()].holders.push_back(&node);
    }
  }
  std::vector<CatalogEntry> whole;
  for (auto& [key, entry] : entries | std::views::reverse) {
    if (!IsWhole(entry)) continue;
    for (auto& [first_rank, copies] : entry.shares) {
      std::ranges::stable_sort(copies.holders, {}, [&](const Node* node) {
        return std::pair(!node->stream, node->state.ticket().base_rank() != first_rank);
      });
    }
    whole.push_back(std::move(entry));
  }
  return whole;
}

}  // namespace ptlaunch::coordinator
