#include "agent/core/offers.h"

#include "absl/strings/str_cat.h"

namespace ptlaunch::agent {
namespace {

// Together these keep a state within the coordinator's limit.
constexpr size_t kMaxPendingBytes = 10 << 20;
constexpr size_t kMaxAnsweredBytes = 4 << 20;

}  // namespace

AnswerWorker RefuseCall(uint64_t call, const std::string& error) {
  auto answer = std::make_shared<v1::Answer>();
  answer->set_error(error);
  return {call, std::move(answer)};
}

wire::Reply ToReply(const v1::Answer& answer) {
  wire::Reply reply{answer.error(), {answer.payloads().begin(), answer.payloads().end()}};
  const int size = answer.packed_size();
  for (int place = 0; size > 0 && place < std::ssize(answer.packed()) / size; ++place)
    reply.payloads.emplace_back(place, answer.packed().substr(int64_t{place} * size, size));
  return reply;
}

std::string Offers::Add(const WorkerAsked& asked, const v1::Ticket& ticket, int nproc) {
  if (!refusal_.empty()) return refusal_;
  const wire::Request& request = asked.request;
  if (request.rank < ticket.base_rank() || request.rank >= ticket.base_rank() + nproc)
    return absl::StrCat("rank ", request.rank, " is not one of this node's");
  if (!topology::FitsWorld(request.axes, ticket.world_size()))
    return absl::StrCat("the group does not fit the job's ", ticket.world_size(), " ranks");

  v1::Offer offer;
  std::string group = absl::StrCat(request.group, " from ",
                                   topology::Group("", request.axes).Member(request.rank, 0));
  for (const topology::Axis& axis : request.axes) {
    offer.add_strides(axis.stride);
    offer.add_sizes(axis.size);
    absl::StrAppend(&group, " ", axis.stride, "x", axis.size);
  }
  const Series series(request.rank, group);
  offer.set_key(absl::StrCat(group, " use ", ++uses_[series]));
  offer.set_rank(request.rank);
  offer.set_purpose(request.purpose);
  offer.set_timeout_ms(request.timeout_ms);
  offer.set_payload(request.payload);
  if (pending_bytes_ + offer.ByteSizeLong() > kMaxPendingBytes)
    return absl::StrCat("this node's workers are over the limit of ", kMaxPendingBytes,
                        " bytes at once");
  pending_bytes_ += offer.ByteSizeLong();
  pending_[asked.call] = {series, std::move(offer)};
  return "";
}

std::vector<AnswerWorker> Offers::Settle(const v1::Answer& answer) {
  std::vector<AnswerWorker> replies;
  for (auto& [call, pending] : pending_) {
    if (pending.offer.key() != answer.key()) continue;
    replies.push_back(
        {call, replies.empty() ? std::make_shared<v1::Answer>(answer) : replies.front().answer});
    pending_bytes_ -= pending.offer.ByteSizeLong();
    pending.offer.set_answered(true);
    if (answer.error().empty()) answered_[pending.series] = std::move(pending.offer);
  }
  for (const AnswerWorker& reply : replies) pending_.erase(reply.call);
  return replies;
}

std::vector<AnswerWorker> Offers::RefuseAll(const std::string& error) {
  refusal_ = error;
  std::vector<AnswerWorker> replies;
  for (const auto& [call, pending] : std::exchange(pending_, {}))
    replies.push_back(RefuseCall(call, error));
  pending_bytes_ = 0;
  return replies;
}

void Offers::CopyTo(v1::AgentState& state, bool with_answered) const {
  for (const auto& [call, pending] : pending_) *state.add_offers() = pending.offer;
  if (!with_answered) return;
  size_t bytes = 0;
  for (const auto& [series, offer] : answered_) {
    bytes += offer.ByteSizeLong();
    if (bytes <= kMaxAnsweredBytes) *state.add_offers() = offer;
  }
}

}  // namespace ptlaunch::agent
