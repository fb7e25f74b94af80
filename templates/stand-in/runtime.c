/* The CUDA runtime, through which TensorFlow launches the kernels that it was compiled with. */

#include "stand_in.h"

/* TensorFlow registers some 30,000 kernels. Any beyond this many are launched unchecked. */
enum { MAX_KERNELS = 1 << 18 };

struct dimensions {
  unsigned x, y, z;
};

/* The start of cudaDeviceProp, as it is in CUDA 10 to 12. */
struct properties {
  char name[256], uuid[16], luid[8];
  unsigned luid_mask;
  size_t memory, shared_memory;
  int registers, warp_size;
  size_t pitch;
  int threads, block[3], grid[3], clock;
  size_t constant_memory;
  int major, minor;
  size_t texture_alignment[2];
  int overlaps, multiprocessors;
  int textures_and_more[58];
  int threads_of_multiprocessor, has_priorities, caches[2];
  size_t shared_memory_of_multiprocessor;
  int registers_of_multiprocessor;
};

/* The start of cudaFuncAttributes. */
struct function_attributes {
  size_t memory[3];
  int threads, registers, ptx_version, binary_version, cache_mode, dynamic_memory, carveout;
};

static struct kernel {
  const void *function, *fat_binary;
} kernels[MAX_KERNELS];
static int kernel_count;

/* The probe asks this. A release that has its CUDA runtime built in registers no kernel here. */
int imgforge_kernel_count(void) { return kernel_count; }

/* A fat binary's handle is its own address. */
const void *__cudaRegisterFatBinary(const void *fat_binary) { return fat_binary; }

void __cudaRegisterFunction(const void *fat_binary, const void *function) {
  int index = __atomic_fetch_add(&kernel_count, 1, __ATOMIC_RELAXED);
  if (index < MAX_KERNELS) kernels[index] = (struct kernel){function, fat_binary};
}

int cudaLaunchKernel(const void *function) {
  for (int index = 0; index < kernel_count && index < MAX_KERNELS; index++) {
    if (kernels[index].function == function) return check_code(kernels[index].fat_binary);
  }
  return SUCCESS;
}
ALIAS(cudaLaunch, cudaLaunchKernel)

int cudaGetDeviceCount(int *count) { GIVE(count, card_count()); }
int cudaGetDevice(int *card) { GIVE(card, current_card()); }
int cudaDriverGetVersion(int *version) { GIVE(version, CUDA_VERSION); }
ALIAS(cudaRuntimeGetVersion, cudaDriverGetVersion)
int cudaDeviceGetAttribute(int *value, int attribute, int card) { GIVE(value, card_attribute(attribute)); }
int cudaMemGetInfo(size_t *unused, size_t *total) { return cuMemGetInfo_v2(unused, total); }
int cudaMalloc(void **memory, size_t size) { return cuMemAlloc_v2(memory, size); }
ALIAS(cudaMallocHost, cudaMalloc)
ALIAS(cudaHostAlloc, cudaMalloc)
int cudaFree(void *memory) { return cuMemFree_v2(memory); }
ALIAS(cudaFreeHost, cudaFree)

int cudaSetDevice(int card) {
  set_current_card(card);
  return SUCCESS;
}

int cudaMemcpy(void *to, const void *from, size_t size) {
  memmove(to, from, size);
  return SUCCESS;
}
ALIAS(cudaMemcpyAsync, cudaMemcpy)

int cudaMemset(void *to, int byte, size_t size) {
  memset(to, byte, size);
  return SUCCESS;
}
ALIAS(cudaMemsetAsync, cudaMemset)

const char *cudaGetErrorString(int status) {
  const char *name;
  cuGetErrorName(status, &name);
  return name;
}
ALIAS(cudaGetErrorName, cudaGetErrorString)

int cudaGetDeviceProperties(struct properties *properties, int card) {
  *properties = (struct properties){
      .memory = CARD_MEMORY,
      .threads = card_attribute(1),
      .block = {card_attribute(2), card_attribute(3), card_attribute(4)},
      .grid = {card_attribute(5), card_attribute(6), card_attribute(7)},
      .shared_memory = card_attribute(8),
      .warp_size = card_attribute(10),
      .registers = card_attribute(12),
      .clock = card_attribute(13),
      .multiprocessors = card_attribute(16),
      .threads_of_multiprocessor = card_attribute(39),
      .major = card_attribute(75),
      .minor = card_attribute(76),
      .shared_memory_of_multiprocessor = card_attribute(81),
      .registers_of_multiprocessor = card_attribute(82),
  };
  return cuDeviceGetName(properties->name, sizeof properties->name, card);
}
ALIAS(cudaGetDeviceProperties_v2, cudaGetDeviceProperties)

int cudaFuncGetAttributes(struct function_attributes *attributes, const void *function) {
  int version = card_capability() / 10 * 10;
  *attributes = (struct function_attributes){.threads = MAX_THREADS, .ptx_version = version, .binary_version = version};
  return SUCCESS;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { GIVE(blocks, 2); }
ALIAS(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)

/* A library that links the runtime does not look its functions up, so those around a launch are defined. */
SUCCEED(__cudaInitModule)
SUCCEED(__cudaPopCallConfiguration)
SUCCEED(__cudaPushCallConfiguration)
SUCCEED(__cudaRegisterFatBinaryEnd)
SUCCEED(__cudaRegisterManagedVar)
SUCCEED(__cudaRegisterSurface)
SUCCEED(__cudaRegisterTexture)
SUCCEED(__cudaRegisterVar)
SUCCEED(__cudaUnregisterFatBinary)
SUCCEED(cudaConfigureCall)
SUCCEED(cudaDeviceSynchronize)
SUCCEED(cudaGetLastError)
SUCCEED(cudaPeekAtLastError)
SUCCEED(cudaSetupArgument)
SUCCEED(cudaStreamSynchronize)
