#ifndef PTLAUNCH_LIB_JOB_LAYOUT_MESSAGE_H_
#define PTLAUNCH_LIB_JOB_LAYOUT_MESSAGE_H_

#include "lib/topology/spec.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

v1::Layout ToMessage(const topology::Spec& spec);
topology::Spec FromMessage(const v1::Layout& message);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_JOB_LAYOUT_MESSAGE_H_
