// A native NCCL program that needs no MPI to start.
//
//   c++ all_reduce.cc -I$CUDA_HOME/include $(pkg-config --cflags --libs ptlaunch) -lnccl
//   ptlaunch --nproc-per-node gpu --no-python ./a.out
#include <nccl.h>

#include <cstdio>
#include <vector>

#include "ptlaunch/context.h"

int main() try {
  const auto ctx = ptlaunch::Context::Init();  // Selects this rank's GPU.
  ncclComm_t comm = ctx.group("world").nccl_comm();

  std::vector<float> values(1024, static_cast<float>(ctx.rank() + 1));
  const auto buffer = ctx.Allocate<float>(values.size());
  ctx.Copy(buffer.get(), values.data(), values.size());
  const ncclResult_t result = ncclAllReduce(buffer.get(), buffer.get(), values.size(), ncclFloat,
                                            ncclSum, comm, ctx.stream());
  if (result != ncclSuccess) throw ptlaunch::Error(ncclGetErrorString(result));
  ctx.Copy(values.data(), buffer.get(), values.size());

  std::printf("rank %d of %d on GPU %d has the sum %g\n", ctx.rank(), ctx.world_size(),
              ctx.device(), values.back());
  return 0;
} catch (const ptlaunch::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
