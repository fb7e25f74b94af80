/* What the driver says of its cards. IMGFORGE_CARD_COUNT gives their number, and IMGFORGE_CARD their capability, as in
 * 86. With no count there is no card. */

#include "stand_in.h"

enum { NVML_UNSIGNED = 1, NVML_NOT_SUPPORTED = 3 };

static int setting(const char *name) {
  const char *value = getenv(name);
  return value ? strtol(value, NULL, 10) : 0;
}

int card_count(void) {
  int count = setting("IMGFORGE_CARD_COUNT");
  return count < MAX_CARDS ? count : MAX_CARDS;
}

int card_capability(void) { return setting("IMGFORGE_CARD"); }

/* In KB, from the technical specifications in NVIDIA's programming guide. XLA sizes its tiles by it. */
static int shared_memory_of_a_block(void) {
  int capability = card_capability();
  if (capability < 70) return 48;
  if (capability == 70) return 96;
  if (capability == 75) return 64;
  if (capability == 80) return 163;
  if (capability >= 90 && capability < 120) return 227;
  return 99;
}

/* By the numbers of CUdevice_attribute, which the runtime shares. A feature that is not listed is absent. */
int card_attribute(int attribute) {
  switch (attribute) {
    case 1: case 2: case 3: return MAX_THREADS; /* in a block, and along its first two axes */
    case 4: return 64;                          /* along its third */
    case 5: return 0x7fffffff;                  /* blocks along a grid's first axis */
    case 6: case 7: return 65535;               /* along the others */
    case 8: return 48 << 10;                    /* shared memory of a block, by default */
    case 10: return 32;                         /* threads in a warp */
    case 12: case 82: return 65536;             /* registers of a block, and of a multiprocessor */
    case 13: return 1590000;                    /* clock, in kHz */
    case 16: return 40;                         /* multiprocessors */
    case 36: return 5001000;                    /* memory's clock, in kHz */
    case 37: return 256;                        /* memory's bus, in bits */
    case 38: return 4 << 20;                    /* L2 cache */
    case 39: return 2048;                       /* threads in a multiprocessor */
    case 41: return 1;                          /* unified addressing */
    case 75: return card_capability() / 10;
    case 76: return card_capability() % 10;
    case 81: return (shared_memory_of_a_block() + 1) << 10; /* of a multiprocessor */
    case 97: return shared_memory_of_a_block() << 10;       /* of a block, at most */
    case 102: return 1;                                     /* virtual memory management */
    case 106: return 16;                                    /* blocks in a multiprocessor */
    default: return 0;
  }
}

int cuInit(unsigned flags) { return card_count() ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int *version) { GIVE(version, CUDA_VERSION); }
int cuDeviceGetCount(int *count) { GIVE(count, card_count()); }
int cuDeviceGet(int *card, int index) { GIVE(card, index); }
int cuDeviceGetAttribute(int *value, int attribute, int card) { GIVE(value, card_attribute(attribute)); }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { GIVE(bytes, CARD_MEMORY); }
int cuDeviceCanAccessPeer(int *can, int card, int peer) { GIVE(can, 0); }

int cuDeviceComputeCapability(int *major, int *minor, int card) {
  *major = card_capability() / 10;
  GIVE(minor, card_capability() % 10);
}

/* CUdevprop: threads in a block, then the three sizes of a block and of a grid. */
int cuDeviceGetProperties(int *properties, int card) {
  for (int field = 0; field < 7; field++) properties[field] = card_attribute(field + 1);
  return SUCCESS;
}

int cuDeviceGetName(char *name, int size, int card) {
  snprintf(name, size, "imgforge stand-in");
  return SUCCESS;
}

int cuDeviceGetPCIBusId(char *id, int size, int card) {
  snprintf(id, size, "0000:%02x:00.0", card);
  return SUCCESS;
}

int cuGetErrorName(int status, const char **name) {
  switch (status) {
    case NO_DEVICE: GIVE(name, "CUDA_ERROR_NO_DEVICE");
    case NO_CODE: GIVE(name, "CUDA_ERROR_NO_BINARY_FOR_GPU");
    default: GIVE(name, "CUDA_ERROR_STAND_IN");
  }
}
ALIAS(cuGetErrorString, cuGetErrorName)

SUCCEED(nvmlInit_v2)
SUCCEED(nvmlShutdown)
const char *nvmlErrorString(int status) { return "imgforge's stand-in driver runs nothing"; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **handle) { GIVE(handle, new_handle()); }

/* nvmlFieldValue_t. */
struct field {
  unsigned id, scope;
  int64_t times[2];
  int type, status;
  size_t value;
};

/* XLA asks for the number of links between the cards, which is none. */
int nvmlDeviceGetFieldValues(void *handle, int count, struct field *fields) {
  for (int index = 0; index < count; index++) fields[index] = (struct field){fields[index].id, .type = NVML_UNSIGNED};
  return SUCCESS;
}

int nvmlDeviceGetNvLinkCapability(void) { return NVML_NOT_SUPPORTED; }
ALIAS(nvmlDeviceGetGpuFabricInfoV, nvmlDeviceGetNvLinkCapability)

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "580.65.06");
  return SUCCESS;
}
