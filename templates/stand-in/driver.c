/* The driver's contexts, memory and streams. A card's memory is the host's, and work is done as it is queued.
 *
 * Releases before 1.14 link the driver, so each function that they bind must be defined in the driver's files. */

#include "stand_in.h"

enum { PAGE = 4096, HANDLE_SIZE = 64 };
/* For mmap: readable and writable; private, anonymous and with no swap set aside. */
enum { PROTECTION = 0x3, MAPPING = 0x4022 };
enum { POINTER_CONTEXT = 1, POINTER_MEMORY_TYPE = 2, POINTER_CARD = 9, ON_DEVICE = 2 };

/* A context is the address of its card's byte. */
static char contexts[MAX_CARDS];
static __thread __attribute__((tls_model("initial-exec"))) char *current_context;

int current_card(void) { return current_context ? current_context - contexts : 0; }
void set_current_card(int card) { current_context = &contexts[card]; }
void *new_handle(void) { return calloc(1, HANDLE_SIZE); }

int cuDevicePrimaryCtxRetain(void **context, int card) { GIVE(context, &contexts[card]); }
int cuCtxCreate_v2(void **context, unsigned flags, int card) { GIVE(context, current_context = &contexts[card]); }
int cuCtxSetCurrent(void *context) { GIVE(&current_context, context); }
int cuCtxGetCurrent(void **context) { GIVE(context, current_context); }
int cuCtxGetDevice(int *card) { GIVE(card, current_card()); }
int cuCtxGetSharedMemConfig(int *config) { GIVE(config, 0); }

int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *is_active) {
  *flags = 0;
  GIVE(is_active, 0);
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -1;
  return SUCCESS;
}

/* The page in front of each allocation holds its size. */
int cuMemAlloc_v2(void **memory, size_t size) {
  size_t *start = mmap(NULL, PAGE + size, PROTECTION, MAPPING, -1, 0);
  if (start == (void *)-1) return OUT_OF_MEMORY;
  *start = PAGE + size;
  GIVE(memory, (char *)start + PAGE);
}
ALIAS(cuMemAllocManaged, cuMemAlloc_v2)
ALIAS(cuMemHostAlloc, cuMemAlloc_v2)
ALIAS(cuMemAddressReserve, cuMemAlloc_v2)

int cuMemFree_v2(void *memory) {
  if (!memory) return SUCCESS;
  size_t *start = (size_t *)((char *)memory - PAGE);
  munmap(start, *start);
  return SUCCESS;
}
ALIAS(cuMemFreeHost, cuMemFree_v2)
ALIAS(cuMemAddressFree, cuMemFree_v2)

int cuMemGetAllocationGranularity(size_t *bytes) { GIVE(bytes, PAGE); }
int cuMemGetAddressRange_v2(void) { return NOT_SUPPORTED; }

int cuMemGetInfo_v2(size_t *unused, size_t *total) {
  *unused = CARD_MEMORY - (1ul << 30);
  GIVE(total, CARD_MEMORY);
}

int cuPointerGetAttribute(void *value, int attribute, void *memory) {
  if (attribute == POINTER_CONTEXT) GIVE((void **)value, &contexts[current_card()]);
  if (attribute == POINTER_MEMORY_TYPE) GIVE((int *)value, ON_DEVICE);
  if (attribute == POINTER_CARD) GIVE((int *)value, current_card());
  return NOT_SUPPORTED;
}

int cuMemcpy(void *to, const void *from, size_t size) {
  memmove(to, from, size);
  return SUCCESS;
}
ALIAS(cuMemcpyAsync, cuMemcpy)
ALIAS(cuMemcpyHtoD_v2, cuMemcpy)
ALIAS(cuMemcpyDtoH_v2, cuMemcpy)
ALIAS(cuMemcpyDtoD_v2, cuMemcpy)
ALIAS(cuMemcpyHtoDAsync_v2, cuMemcpy)
ALIAS(cuMemcpyDtoHAsync_v2, cuMemcpy)
ALIAS(cuMemcpyDtoDAsync_v2, cuMemcpy)

int cuMemsetD8_v2(void *to, unsigned char byte, size_t count) {
  memset(to, byte, count);
  return SUCCESS;
}
ALIAS(cuMemsetD8Async, cuMemsetD8_v2)

int cuMemsetD32_v2(unsigned *to, unsigned word, size_t count) {
  for (size_t index = 0; index < count; index++) to[index] = word;
  return SUCCESS;
}
ALIAS(cuMemsetD32Async, cuMemsetD32_v2)

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
  function(data);
  return SUCCESS;
}

int cuStreamAddCallback(void *stream, void (*function)(void *, int, void *), void *data) {
  function(stream, SUCCESS, data);
  return SUCCESS;
}

int cuStreamIsCapturing(void *stream, int *status) { GIVE(status, 0); }
int cuEventElapsedTime(float *milliseconds) { GIVE(milliseconds, 1); }
ALIAS(cuEventElapsedTime_v2, cuEventElapsedTime)

/* A CUDA runtime that is built into a library needs the driver's private tables, which are not documented. */
int cuGetExportTable(void) { return NOT_SUPPORTED; }

CREATE(cuEventCreate)
CREATE(cuStreamCreate)

SUCCEED(cuCtxDestroy_v2)
SUCCEED(cuCtxEnablePeerAccess)
SUCCEED(cuCtxSetSharedMemConfig)
SUCCEED(cuCtxSynchronize)
SUCCEED(cuDevicePrimaryCtxRelease)
SUCCEED(cuDevicePrimaryCtxSetFlags)
SUCCEED(cuEventDestroy_v2)
SUCCEED(cuEventQuery)
SUCCEED(cuEventRecord)
SUCCEED(cuEventSynchronize)
SUCCEED(cuMemHostRegister_v2)
SUCCEED(cuMemHostUnregister)
SUCCEED(cuStreamDestroy_v2)
SUCCEED(cuStreamQuery)
SUCCEED(cuStreamSynchronize)
SUCCEED(cuStreamWaitEvent)
