#include "launcher/coordinator/gather.h"

#include "absl/strings/str_cat.h"
#include "lib/text/text.h"
#include "lib/worker/wire.h"

namespace ptlaunch::coordinator {

Gather::Gather(topology::Group group, const v1::Offer& first)
    : group_(std::move(group)),
      key_(first.key()),
      first_rank_(first.rank()),
      purpose_(first.purpose()),
      timeout_ms_(first.timeout_ms()),
      arrived_(group_.size()) {}

std::vector<int> Gather::MissingRanks() const {
  std::vector<int> missing;
  for (int place = 0; place < group_.size(); ++place) {
    if (!arrived_[place]) missing.push_back(group_.Member(first_rank_, place));
  }
  return missing;
}

void Gather::Add(const v1::Offer& offer) {
  const int place = group_.RankIn(offer.rank());
  if (arrived_[place]) return;
  arrived_[place] = true;
  ++arrived_count_;
  if (failed()) return;
  if (offer.purpose() != purpose_) {
    return Fail(absl::StrCat("rank ", first_rank_, " asks for ", purpose_, ", but rank ",
                             offer.rank(), " asks for ", offer.purpose()));
  }
  bytes_ += offer.payload().size();
  if (bytes_ > wire::kMaxGathered)
    return Fail(
        absl::StrCat("the members' data is over the limit of ", wire::kMaxGathered, " bytes"));
  if (offer.payload().empty()) return;
  payloads_.emplace_back(place, offer.payload());
  sizes_differ_ |= offer.payload().size() != payloads_.front().second.size();
}

void Gather::Fail(const std::string& error) {
  error_ = Printable(error);
  payloads_.clear();
  payloads_.shrink_to_fit();
}

void Gather::TimeOut() {
  Fail(absl::StrCat("timed out after ", InSeconds(absl::Milliseconds(timeout_ms_)), ": ",
                    ListNumbers("rank", MissingRanks()), " never asked (", arrived_count_, " of ",
                    group_.size(), " did)"));
}

const rpc::SharedPart& Gather::Answer(bool may_pack) {
  const bool packs = may_pack && !sizes_differ_ && std::ssize(payloads_) == group_.size();
  rpc::SharedPart& part = packs ? packed_ : listed_;
  if (part != nullptr) return part;
  v1::Directive directive;
  v1::Answer& answer = *directive.add_answers();
  answer.set_key(key_);
  answer.set_error(error_);
  if (packs) {
    const size_t size = payloads_.front().second.size();
    answer.set_packed_size(static_cast<int>(size));
    std::string& packed = *answer.mutable_packed();
    packed.resize(bytes_);
    for (const auto& [place, payload] : payloads_) payload.copy(&packed[place * size], size);
  } else {
    answer.mutable_payloads()->insert(payloads_.begin(), payloads_.end());
  }
  return part = rpc::Share(directive);
}

}  // namespace ptlaunch::coordinator
