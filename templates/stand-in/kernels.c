/* The driver's modules and kernels. A kernel does nothing, but it loads only if it has code for the card. */

#include "stand_in.h"

enum { WRAPPER_MAGIC = 0x466243b1, FAT_BINARY_MAGIC = 0xba55ed50u };
enum { PTX = 1, MACHINE_CODE = 2 };
enum { THREADS_ATTRIBUTE = 0, GLOBAL_SIZE = 1 << 20 };

struct wrapper {
  unsigned magic, version;
  const void *fat_binary;
};

/* Its entries follow it. */
struct fat_binary {
  unsigned magic;
  unsigned short version, header_size;
  size_t size;
};

/* The code for one target follows it. */
struct entry {
  unsigned short kind, version;
  unsigned header_size;
  size_t size;
  unsigned unused[3];
  unsigned capability;
};

/* Machine code runs on the later minors of its major. Only PTX crosses majors. */
static int runs_on_card(const struct entry *entry) {
  unsigned card = card_capability();
  if (entry->capability > card) return 0;
  return entry->kind != MACHINE_CODE || entry->capability / 10 == card / 10;
}

int check_code(const void *image) {
  const struct wrapper *wrapper = image;
  const struct fat_binary *binary = wrapper->magic == WRAPPER_MAGIC ? wrapper->fat_binary : image;
  /* Anything else has just been compiled for this card. */
  if (binary->magic != FAT_BINARY_MAGIC || !binary->size) return SUCCESS;
  const char *place = (const char *)binary + binary->header_size;
  const char *end = place + binary->size;
  char said[256] = "imgforge stand-in: a kernel has code only for";
  while (place < end) {
    const struct entry *entry = (const struct entry *)place;
    if (runs_on_card(entry) || !entry->header_size) return SUCCESS;
    size_t used = strlen(said);
    snprintf(said + used, sizeof said - used, " %s_%u", entry->kind == PTX ? "compute" : "sm", entry->capability);
    place += entry->header_size + entry->size;
  }
  /* The probe looks for this line, since a caller may drop the status. */
  write(2, said, strlen(said));
  write(2, "\n", 1);
  return NO_CODE;
}

int cuModuleLoadData(void **module, const void *image) {
  *module = new_handle();
  return check_code(image);
}
ALIAS(cuModuleLoadDataEx, cuModuleLoadData)
ALIAS(cuModuleLoadFatBinary, cuModuleLoadData)
ALIAS(cuLibraryLoadData, cuModuleLoadData)

int cuModuleGetGlobal_v2(void **memory, size_t *size) {
  if (size) *size = GLOBAL_SIZE;
  return memory ? cuMemAlloc_v2(memory, GLOBAL_SIZE) : SUCCESS;
}

int cuLinkCreate_v2(unsigned count, void *options, void *values, void **state) { GIVE(state, new_handle()); }

int cuLinkComplete(void *state, void **image, size_t *size) {
  *size = sizeof(struct fat_binary);
  GIVE(image, new_handle());
}

int cuFuncGetAttribute(int *value, int attribute) { GIVE(value, attribute == THREADS_ATTRIBUTE ? MAX_THREADS : 16); }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { GIVE(blocks, 2); }
ALIAS(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cuOccupancyMaxActiveBlocksPerMultiprocessor)

int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads) {
  *blocks = 40;
  GIVE(threads, MAX_THREADS);
}

CREATE(cuModuleGetFunction)

SUCCEED(cuFuncSetCacheConfig)
SUCCEED(cuLaunchKernel)
SUCCEED(cuModuleUnload)
