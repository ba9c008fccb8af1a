#include "agent/core/waiting.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "lib/failure/cause.h"
#include "lib/text/text.h"

namespace ptlaunch::agent {
namespace {

constexpr absl::Duration kNoticeInterval = absl::Seconds(30);

// A large job takes longer to gather, and each notice costs its coordinator a message.
absl::Duration FirstNotice(const v1::Settings& settings) {
  return std::clamp(absl::Milliseconds(2) * settings.min_nodes(), absl::Seconds(2),
                    kNoticeInterval);
}

}  // namespace

Waiting::Waiting(absl::Duration now, const Config& config)
    : since_(now), next_notice_(FirstNotice(config.settings)) {}

std::optional<Say> Waiting::Take(absl::Duration now, const v1::Directive::Wait& wait,
                                 const Config& config, const CoordinatorLink& link) {
  const bool changes_kind = unlimited() != wait.unlimited();
  if (changes_kind) *this = Waiting(now, config);
  reason_ = wait;
  if (!unlimited()) return NoticeIfDue(now, config, link);
  if (!changes_kind) return std::nullopt;
  return Say{Printable(absl::StrCat("waiting for ", wait.subject(), ": ", wait.detail()))};
}

void Waiting::LinkClosed(absl::Duration now, const Config& config) {
  if (unlimited()) *this = Waiting(now, config);
  reason_.Clear();
}

std::optional<v1::Cause> Waiting::TimedOut(absl::Duration now, const Config& config,
                                           const CoordinatorLink& link) const {
  if (now - since_ < config.timeouts.join) return std::nullopt;
  return MakeCause(v1::Cause::RENDEZVOUS_TIMED_OUT,
                   absl::StrCat("gave up after ", InSeconds(config.timeouts.join), " waiting for ",
                                Subject(config, link), ": ", Detail(link)));
}

bool Waiting::NeedsFreshReason(absl::Duration now, const Config& config) const {
  return now - since_ >= std::min(next_notice_, config.timeouts.join - (2 * kTickInterval));
}

std::optional<Say> Waiting::NoticeIfDue(absl::Duration now, const Config& config,
                                        const CoordinatorLink& link) {
  const absl::Duration waited = now - since_;
  if (waited < next_notice_) return std::nullopt;
  next_notice_ = absl::Floor(waited, kNoticeInterval) + kNoticeInterval;
  return Say{Printable(absl::StrCat("waiting for ", Subject(config, link), " (",
                                    InSeconds(absl::Floor(waited, absl::Seconds(1))),
                                    " so far, giving up at ", InSeconds(config.timeouts.join),
                                    "): ", Detail(link))),
             link.up() ? Say::Scope::kJob : Say::Scope::kNode};
}

std::string Waiting::Subject(const Config& config, const CoordinatorLink& link) const {
  if (link.up()) return reason_.subject().empty() ? "the job to start" : reason_.subject();
  const bool is_node_0 = config.settings.static_ranks() && !config.uses_daemon;
  return absl::StrCat(is_node_0 ? "node rank 0" : "the coordinator", " at ", config.endpoint);
}

std::string Waiting::Detail(const CoordinatorLink& link) const {
  if (link.up()) return reason_.detail().empty() ? "all nodes have joined" : reason_.detail();
  return link.phase() == CoordinatorLink::Phase::kDown
             ? link.problem().reason
             : "the port is open, but no ptlaunch coordinator answers there";
}

}  // namespace ptlaunch::agent
