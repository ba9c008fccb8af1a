// Functions that PyTorch links against, and that the stand-in does not model. Each says so and
// fails. A C function may ignore its arguments, so no header is needed.
#include <cstdio>

#define NOT_MODELLED(name)                                       \
  extern "C" int name() {                                        \
    std::fputs("stand-in: " #name " is not modelled\n", stderr); \
    return 5; /* ncclInvalidUsage */                             \
  }

// NOLINTBEGIN(readability-identifier-naming)
NOT_MODELLED(ncclAllGatherConfig)
NOT_MODELLED(ncclAllReduceConfig)
NOT_MODELLED(ncclAlltoAllConfig)
NOT_MODELLED(ncclBroadcastConfig)
NOT_MODELLED(ncclCommGetUniqueId)
NOT_MODELLED(ncclCommGrow)
NOT_MODELLED(ncclCommInitAll)
NOT_MODELLED(ncclCommInitRankScalable)
NOT_MODELLED(ncclCommMemStats)
NOT_MODELLED(ncclCommResume)
NOT_MODELLED(ncclCommShrink)
NOT_MODELLED(ncclCommSuspend)
NOT_MODELLED(ncclCommWindowDeregister)
NOT_MODELLED(ncclCommWindowRegister)
NOT_MODELLED(ncclDevCommCreate)
NOT_MODELLED(ncclDevCommDestroy)
NOT_MODELLED(ncclGatherConfig)
NOT_MODELLED(ncclGetLsaMultimemDevicePointer)
NOT_MODELLED(ncclGetMultimemDeviceLeInfo)
NOT_MODELLED(ncclGetPeerDeviceLeInfo)
NOT_MODELLED(ncclGetPeerDevicePointer)
NOT_MODELLED(ncclGroupSimulateEnd)
NOT_MODELLED(ncclMemAlloc)
NOT_MODELLED(ncclMemFree)
NOT_MODELLED(ncclPutSignal)
NOT_MODELLED(ncclRedOpCreatePreMulSum)
NOT_MODELLED(ncclRedOpDestroy)
NOT_MODELLED(ncclReduceConfig)
NOT_MODELLED(ncclReduceScatterConfig)
NOT_MODELLED(ncclSetEncryption)
NOT_MODELLED(ncclSignal)
NOT_MODELLED(ncclWaitSignal)
NOT_MODELLED(ncclWinGetUserPtr)
// NOLINTEND(readability-identifier-naming)
