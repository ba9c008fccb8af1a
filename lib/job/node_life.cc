#include "lib/job/node_life.h"

#include <sys/mman.h>

#include <new>

namespace ptlaunch {

NodeLife& NodeLife::Share() {
  void* memory =
      mmap(nullptr, sizeof(NodeLife), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return *new (memory) NodeLife;
}

}  // namespace ptlaunch
