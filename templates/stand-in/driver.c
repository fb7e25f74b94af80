/* The stand-in for libcuda.so.1 and libnvidia-ml.so.1. It describes GPUS cards and can run nothing on them. */

enum { SUCCESS = 0, NO_DEVICE = 100, NOT_SUPPORTED = 801 };
enum { CLOCK_KHZ = 13, MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };

static int text(char *to, int size, const char *from) {
  while (size-- > 1 && *from) *to++ = *from++;
  *to = 0;
  return SUCCESS;
}

#define GIVE(pointer, value) return *(pointer) = (value), SUCCESS
#pragma GCC diagnostic ignored "-Wunused-parameter"

int cuInit(unsigned flags) { return GPUS ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int *version) { GIVE(version, 13000); }
int cuDeviceGetCount(int *count) { GIVE(count, GPUS); }
int cuDeviceGet(int *device, int index) { GIVE(device, index); }
int cuDeviceGetName(char *name, int size, int device) { return text(name, size, "imgforge stand-in"); }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return text(id, size, "0000:00:00.0"); }
int cuDeviceTotalMem_v2(unsigned long *bytes, int device) { GIVE(bytes, 16ul << 30); }
int cuGetErrorName(int error, const char **name) { GIVE(name, "CUDA_ERROR_STAND_IN"); }
int cuGetErrorString(int error, const char **string) { GIVE(string, "imgforge's stand-in driver runs nothing"); }

/* Every release that can rehearse has code for capability 7.5. */
int cuDeviceComputeCapability(int *major, int *minor, int device) { GIVE(major, (*minor = 5, 7)); }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  switch (attribute) {
    case MAJOR: GIVE(value, 7);
    case MINOR: GIVE(value, 5);
    case MULTIPROCESSORS: GIVE(value, 40);
    case CLOCK_KHZ: GIVE(value, 1590000);
    default: GIVE(value, 1024);
  }
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return "imgforge's stand-in driver runs nothing"; }

/* Releases before 1.14 link the driver, and bind each of these as they load. */
#define REFUSE(name) int name(void) { return NOT_SUPPORTED; }
REFUSE(cuCtxCreate_v2) REFUSE(cuCtxDestroy_v2) REFUSE(cuCtxEnablePeerAccess) REFUSE(cuCtxGetCurrent)
REFUSE(cuCtxGetDevice) REFUSE(cuCtxGetSharedMemConfig) REFUSE(cuCtxSetCurrent) REFUSE(cuCtxSetSharedMemConfig)
REFUSE(cuCtxSynchronize) REFUSE(cuDeviceCanAccessPeer) REFUSE(cuDeviceGetProperties)
REFUSE(cuDevicePrimaryCtxGetState) REFUSE(cuDevicePrimaryCtxRelease) REFUSE(cuDevicePrimaryCtxRetain)
REFUSE(cuDevicePrimaryCtxSetFlags) REFUSE(cuEventCreate) REFUSE(cuEventDestroy_v2) REFUSE(cuEventElapsedTime)
REFUSE(cuEventQuery) REFUSE(cuEventRecord) REFUSE(cuEventSynchronize) REFUSE(cuFuncGetAttribute)
REFUSE(cuFuncSetCacheConfig) REFUSE(cuLaunchKernel) REFUSE(cuMemAllocManaged) REFUSE(cuMemAlloc_v2)
REFUSE(cuMemFreeHost) REFUSE(cuMemFree_v2) REFUSE(cuMemGetAddressRange_v2) REFUSE(cuMemGetInfo_v2)
REFUSE(cuMemHostAlloc) REFUSE(cuMemHostRegister_v2) REFUSE(cuMemHostUnregister) REFUSE(cuMemcpyDtoDAsync_v2)
REFUSE(cuMemcpyDtoD_v2) REFUSE(cuMemcpyDtoHAsync_v2) REFUSE(cuMemcpyDtoH_v2) REFUSE(cuMemcpyHtoDAsync_v2)
REFUSE(cuMemcpyHtoD_v2) REFUSE(cuMemsetD32Async) REFUSE(cuMemsetD32_v2) REFUSE(cuMemsetD8Async) REFUSE(cuMemsetD8_v2)
REFUSE(cuModuleGetFunction) REFUSE(cuModuleGetGlobal_v2) REFUSE(cuModuleLoadDataEx) REFUSE(cuModuleLoadFatBinary)
REFUSE(cuModuleUnload) REFUSE(cuOccupancyMaxActiveBlocksPerMultiprocessor) REFUSE(cuOccupancyMaxPotentialBlockSize)
REFUSE(cuPointerGetAttribute) REFUSE(cuStreamAddCallback) REFUSE(cuStreamCreate) REFUSE(cuStreamDestroy_v2)
REFUSE(cuStreamQuery) REFUSE(cuStreamSynchronize) REFUSE(cuStreamWaitEvent)
