// Finds the ranks that hold a job up, from where all ranks are.
#ifndef PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_
#define PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_

#include <string>

#include "lib/failure/testimony.h"
#include "proto/messages.pb.h"

namespace ptlaunch {

v1::Diagnosis Diagnose(const Testimony& testimony);

// "never_arrived", and so on. Empty for NO_FINDING.
std::string NameOf(v1::Diagnosis::Finding finding);

// Printable lines, each beginning with a newline.
std::string DescribeGroups(const v1::Diagnosis& diagnosis);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_DIAGNOSIS_H_
