#ifndef PTLAUNCH_LIB_WORKER_SHARED_LIBRARY_H_
#define PTLAUNCH_LIB_WORKER_SHARED_LIBRARY_H_

#include <dlfcn.h>

#include <string>

#include "lib/worker/error.h"

// A member that holds a function of `library_`, with the type that the real header gives it. The
// name is expanded first, since cuda.h maps plain names to versioned ones.
#define PTLAUNCH_LOADED(member, name) \
  decltype(name)* const member = Symbol<decltype(name)>(library_, PTLAUNCH_QUOTE(name))
#define PTLAUNCH_QUOTE(name) #name

namespace ptlaunch::worker {

template <typename Function>
Function* Symbol(void* library, const char* name) {
  if (void* symbol = dlsym(library, name)) return reinterpret_cast<Function*>(symbol);
  throw Error(std::string("the installed library is too old to have ") + name);
}

}  // namespace ptlaunch::worker

#endif  // PTLAUNCH_LIB_WORKER_SHARED_LIBRARY_H_
