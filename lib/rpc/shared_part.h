// A large answer or report goes to thousands of nodes, and a copy for each would cost the
// coordinator gigabytes. Such a part is therefore serialised once. The transport appends it to each
// node's own Directive without copying it, and the receiver's parser merges the two.
#ifndef PTLAUNCH_LIB_RPC_SHARED_PART_H_
#define PTLAUNCH_LIB_RPC_SHARED_PART_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "proto/messages.pb.h"

namespace ptlaunch::rpc {

// A serialised Directive.
using SharedPart = std::shared_ptr<const std::string>;

inline SharedPart Share(const v1::Directive& part) {
  return std::make_shared<const std::string>(part.SerializeAsString());
}

struct SplitDirective {
  v1::Directive own;
  std::vector<SharedPart> shared;

  // The Directive that the receiver sees.
  v1::Directive Whole() const {
    v1::Directive whole = own;
    for (const SharedPart& part : shared) CHECK(whole.MergeFromString(*part));
    return whole;
  }
};

}  // namespace ptlaunch::rpc

#endif  // PTLAUNCH_LIB_RPC_SHARED_PART_H_
