#include "tests/standins/nccl/links.h"

#include <algorithm>
#include <format>
#include <utility>

#include "tests/standins/machine.h"
#include "tests/standins/nccl/log.h"

namespace standin {
namespace {

std::string Network() {
  return Number("NCCL_IB_DISABLE") == 1 ? "Socket" : Setting("STANDIN_NCCL_NETWORK", "IB");
}

}  // namespace

Links::Links(Socket listener, std::vector<Member> members, int rank)
    : listener_(std::move(listener)), members_(std::move(members)), rank_(rank) {
  std::set<std::pair<size_t, int>> gpus;
  for (const Member& member : members_) {
    if (!gpus.emplace(member.host, member.pci_bus).second)
      throw Failure{ncclInvalidUsage, "Multiple Ranks are using the same GPU/Partition."};
  }
  LogInfo("Using network " + Network());
}

// The sender dials and names the link. The receiver confirms it once it wants the link too.
void Links::Connect(std::set<Link> wanted, const AbortFlag& aborted) {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(wanted, [&](const Link& link) {
      return link.from == link.to || connected_.contains(link);
    });
  }
  std::map<Link, Socket> fresh;
  std::vector<Transfer> confirmations;
  char confirmation = 0;
  for (const Link& link : wanted) {
    if (link.from != rank_) continue;
    const Socket& socket = fresh[link] = Socket::Dial(members_[link.to].address, aborted);
    Move({Transfer::Send(socket, &link, sizeof(link))}, aborted);
    confirmations.push_back(Transfer::Receive(socket, &confirmation, 1));
  }
  for (const Link& link : wanted) {
    if (link.to != rank_) continue;
    while (!early_.contains(link)) {
      Socket socket = listener_.Accept(aborted);
      Link named{};
      Move({Transfer::Receive(socket, &named, sizeof(named))}, aborted);
      early_[named] = std::move(socket);
    }
    fresh.insert(early_.extract(link));
    Move({Transfer::Send(fresh[link], &confirmation, 1)}, aborted);
  }
  Move(confirmations, aborted);
  for (const Link& link : wanted) Log(link);
  const std::scoped_lock lock(mutex_);
  connected_.merge(fresh);
}

const Socket& Links::operator[](const Link& link) const {
  const std::scoped_lock lock(mutex_);
  return connected_.at(link);
}

bool Links::CrossesHosts(int fd) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(connected_, [&](const auto& entry) {
    return entry.second.fd() == fd && CrossesHosts(entry.first);
  });
}

bool Links::CrossesHosts(const Link& link) const {
  return members_[link.from].host != members_[link.to].host;
}

void Links::Close() {
  const std::scoped_lock lock(mutex_);
  connected_.clear();
  early_.clear();
  listener_ = {};
}

void Links::Log(const Link& link) const {
  if (link.algorithm == Algorithm::kBootstrap || link.from != rank_) return;
  const std::string way = CrossesHosts(link) ? std::format("[send] via NET/{}/0", Network())
                          : Number("NCCL_P2P_DISABLE") == 1 ? "via SHM/direct"
                                                            : "via P2P/CUMEM";
  LogInfo(std::format("Channel 00/0 : {}[0] -> {}[0] {}", link.from, link.to, way));
}

}  // namespace standin
