// Tells from the text of a worker's error whether the worker merely suffered from a peer's fault.
#ifndef PTLAUNCH_LIB_FAILURE_SYMPTOMS_H_
#define PTLAUNCH_LIB_FAILURE_SYMPTOMS_H_

#include <string_view>

#include "proto/observations.pb.h"

namespace ptlaunch {

// `text` is a traceback, or the end of a worker's stderr.
v1::Symptom SymptomOf(std::string_view text);

// The line of a Python traceback that names the error, as in "ValueError: bad batch".
std::string_view ErrorLine(std::string_view traceback);

}  // namespace ptlaunch

#endif  // PTLAUNCH_LIB_FAILURE_SYMPTOMS_H_
