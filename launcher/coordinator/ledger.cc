#include "launcher/coordinator/ledger.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/job/capabilities.h"
#include "lib/text/text.h"

namespace ptlaunch::coordinator {
namespace {

using v1::HostRecord;

constexpr int kMostRecords = 64;
constexpr size_t kLongestReason = 512;

bool Matches(const v1::Ledger::Suspicion& suspicion, int node_rank, const std::string& signature) {
  return suspicion.node_rank() == node_rank && suspicion.signature() == signature;
}

}  // namespace

rpc::SharedPart Ledger::NewsFor(const v1::AgentState& state) const {
  if (state.ledger_version() >= content_.version() || !Can(state.node(), v1::HOST_RECORDS))
    return nullptr;
  if (shared_ == nullptr) {
    v1::Directive news;
    *news.mutable_ledger() = content_;
    shared_ = rpc::Share(news);
  }
  return shared_;
}

void Ledger::Adopt(const v1::Ledger& copy) {
  if (copy.version() <= content_.version() || copy.version() >= INT32_MAX ||
      copy.records_size() > kMostRecords)
    return;
  content_ = copy;
  for (HostRecord& record : *content_.mutable_records()) record.set_is_old_news(true);
  shared_ = nullptr;
}

int Ledger::DoubtIn(std::string_view host) const {
  constexpr int kWeightOfEvidence = 3;
  const HostRecord* record = Find(host);
  if (record == nullptr || record->standing() == HostRecord::TRUSTED) return 0;
  return record->strikes() +
         (record->standing() == HostRecord::STRUCK_OUT ? 0 : evict_after_ + kWeightOfEvidence);
}

bool Ledger::IsEvictedAsSick(std::string_view host) const {
  const HostRecord* record = Find(host);
  return record != nullptr && record->evicted() && record->standing() == HostRecord::SICK;
}

bool Ledger::IsOnLastStrike(std::string_view host) const {
  const HostRecord* record = Find(host);
  return evict_after_ > 0 && (record == nullptr ? 0 : record->strikes()) + 1 >= evict_after_;
}

void Ledger::Strike(const v1::Node& host, int node_rank, const std::string& signature,
                    const std::string& request) {
  if (const v1::Ledger::Suspicion trial = content_.on_trial();
      content_.has_on_trial() && Matches(trial, node_rank, signature) &&
      trial.host() != host.hostname()) {
    *content_.mutable_follows_ranks() = trial;
    v1::Node accused;
    accused.set_hostname(trial.host());
    Pardon(Edit(accused),
           absl::StrCat("the failure followed node rank ", node_rank, " to ", host.hostname(),
                        ", so it is not the fault of ", trial.host()));
  }
  EndTrial();
  if (content_.has_follows_ranks() && Matches(content_.follows_ranks(), node_rank, signature))
    return;
  // A failure that moves from host to host is the fault of none of them.
  for (HostRecord& other : *content_.mutable_records()) {
    if (other.host() == host.hostname() || other.signature() != signature ||
        other.standing() != HostRecord::TRUSTED)
      continue;
    other.set_strikes(other.strikes() - other.strikes_alike());
    other.clear_strikes_alike();
  }
  const bool strikes_out = IsOnLastStrike(host.hostname()) || !request.empty();
  HostRecord& record = Edit(host);
  record.set_failures(record.failures() + 1);
  record.set_strikes(record.strikes() + 1);
  record.set_strikes_alike(record.signature() == signature ? record.strikes_alike() + 1 : 1);
  record.set_signature(signature);
  if (!strikes_out || record.standing() > HostRecord::STRUCK_OUT) return;
  record.set_standing(HostRecord::STRUCK_OUT);
  record.set_reason(!request.empty() ? request
                                     : absl::StrCat(host.hostname(), " alone was blamed for ",
                                                    Count(record.strikes(), "failure")));
}

void Ledger::CountFailure(const v1::Node& host) {
  HostRecord& record = Edit(host);
  record.set_failures(record.failures() + 1);
}

void Ledger::Retract(const std::string& signature) {
  for (HostRecord& record : *content_.mutable_records()) {
    if (record.signature() == signature)
      Pardon(record, record.evicted() ? "other hosts have failed in the same way" : "");
  }
  Touch();
}

// Takes back the host's latest strikes that were alike.
void Ledger::Pardon(HostRecord& record, const std::string& reason) const {
  record.set_failures(record.failures() - record.strikes_alike());
  record.set_strikes(record.strikes() - record.strikes_alike());
  record.clear_strikes_alike();
  record.clear_signature();
  if (record.standing() != HostRecord::STRUCK_OUT ||
      (evict_after_ > 0 && record.strikes() >= evict_after_))
    return;
  record.set_standing(HostRecord::TRUSTED);
  record.set_evicted(false);
  record.set_reason(reason);
  record.set_is_old_news(false);
}

void Ledger::EndTrial() {
  if (!content_.has_on_trial()) return;
  content_.clear_on_trial();
  Touch();
}

bool Ledger::Distrust(const v1::Node& host, HostRecord::Standing standing,
                      const std::string& reason) {
  if (const HostRecord* known = Find(host.hostname());
      known != nullptr && known->standing() >= standing)
    return false;
  HostRecord& record = Edit(host);
  record.set_standing(standing);
  record.set_reason(reason.substr(0, kLongestReason));
  return true;
}

void Ledger::NoteEvicted(const v1::Node& host, int node_rank, const std::string& reason) {
  HostRecord& record = Edit(host);
  record.set_evicted(true);
  record.set_is_old_news(false);
  if (record.standing() == HostRecord::TRUSTED) record.set_reason(reason.substr(0, kLongestReason));
  if (record.standing() != HostRecord::STRUCK_OUT) return;
  v1::Ledger::Suspicion& trial = *content_.mutable_on_trial();
  trial.set_node_rank(node_rank);
  trial.set_signature(record.signature());
  trial.set_host(record.host());
}

// A sick host stays evicted in the record, because a node that passes its checks under the same
// hostname may be on another machine.
void Ledger::NoteSeated(std::string_view host) {
  for (HostRecord& record : *content_.mutable_records()) {
    if (record.host() != host || !record.evicted() || record.standing() == HostRecord::SICK)
      continue;
    record.set_evicted(false);
    if (record.standing() == HostRecord::TRUSTED) record.clear_reason();
    Touch();
  }
}

void Ledger::SetStreak(v1::Streak streak) {
  *content_.mutable_streak() = std::move(streak);
  Touch();
}

const HostRecord* Ledger::Find(std::string_view host) const {
  const auto found = std::ranges::find(content_.records(), host, &HostRecord::host);
  return found == content_.records().end() ? nullptr : &*found;
}

HostRecord& Ledger::Edit(const v1::Node& host) {
  Touch();
  auto& records = *content_.mutable_records();
  const auto found = std::ranges::find(records, host.hostname(), &HostRecord::host);
  HostRecord* record = found == records.end() ? nullptr : &*found;
  if (record == nullptr) {
    // A full ledger forgets the oldest of the records that weigh least.
    if (records.size() == kMostRecords) {
      records.erase(std::ranges::min_element(records, {}, [](const HostRecord& each) {
        return std::tuple(each.evicted(), each.standing(), each.failures());
      }));
    }
    record = records.Add();
    record->set_host(host.hostname());
  }
  if (!host.slurm_node().empty()) record->set_slurm_node(host.slurm_node());
  return *record;
}

void Ledger::Touch() {
  content_.set_version(content_.version() + 1);
  shared_ = nullptr;
}

}  // namespace ptlaunch::coordinator
