#ifndef PTLAUNCH_LIB_FAILURE_SIGNATURE_H_
#define PTLAUNCH_LIB_FAILURE_SIGNATURE_H_

#include <string>

#include "proto/messages.pb.h"

namespace ptlaunch {

// A short text that is equal for two failures that are alike: they end in the same way, with the
// same kind of error.
std::string SignatureOf(const v1::Cause& cause);

// Whether a worker has failed by itself, and not because it was waiting for a peer.
bool IsOwnFailure(const v1::Cause& cause);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_SIGNATURE_H_
