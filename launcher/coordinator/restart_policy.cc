#include "launcher/coordinator/restart_policy.h"

#include "lib/failure/cause.h"

namespace ptlaunch::coordinator {
namespace {

// The back-off doubles after each generation that is shorter than this.
constexpr absl::Duration kHealthyGeneration = absl::Minutes(1);
constexpr absl::Duration kLongestBackoff = absl::Minutes(5);

}  // namespace

bool RestartPolicy::Counts(const v1::Cause& cause, bool can_go_on) {
  return !IsFree(cause) && !(cause.kind() == v1::Cause::NODE_SIGNALLED && can_go_on);
}

void RestartPolicy::Charge(absl::Duration now, absl::Duration lasted) {
  ++used_;
  backoff_ = lasted >= kHealthyGeneration
                 ? first_backoff_
                 : std::max(first_backoff_, std::min(2 * backoff_, kLongestBackoff));
  if (backoff_ > absl::ZeroDuration()) backoff_until_ = now + backoff_;
}

bool RestartPolicy::EndBackoffIfDue(absl::Duration now) {
  if (!backoff_until_ || now < *backoff_until_) return false;
  backoff_until_.reset();
  return true;
}

}  // namespace ptlaunch::coordinator
