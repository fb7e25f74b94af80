/* Puts the simulated card in the place of NVIDIA's libraries. The library is preloaded, so its `dlsym` is the one that
 * TensorFlow calls. The image's own libraries are still opened, and only their functions are replaced. */

#include "stand_in.h"

#define NEXT_LIBRARY ((void *)-1)
enum { LAZY = 1, NO_LOAD = 4 };

void *dlopen(const char *name, int flags);
void *dlvsym(void *library, const char *name, const char *version);

typedef void *Lookup(void *library, const char *name);

/* Each is followed by a capital letter in the names of its library's functions. */
static const char *const PREFIXES[] = {"cu",    "cuda",   "__cuda",   "cublas",   "cudnn", "cufft",
                                       "curand", "cusolver", "cusparse", "nccl", "nvml"};
/* These need no card, and TensorFlow must see the versions that the image really has. */
static const char *const KEPT[] = {"cudnnGetVersion",   "cudnnGetProperty",      "cudnnGetCudartVersion",
                                   "cudnnGetErrorString", "cublasGetProperty",   "cublasLtGetVersion",
                                   "cusparseGetProperty", "cusolverGetProperty", "ncclGetVersion"};

#define COUNT(array) (sizeof array / sizeof *array)

static int succeed(void) { return SUCCESS; }
static int create(void **handle) { GIVE(handle, new_handle()); }

static Lookup *real_dlsym(void) { return dlvsym(NEXT_LIBRARY, "dlsym", "GLIBC_2.2.5"); }

static int is_simulated(const char *name) {
  for (size_t index = 0; index < COUNT(KEPT); index++) {
    if (!strcmp(name, KEPT[index])) return 0;
  }
  for (size_t index = 0; index < COUNT(PREFIXES); index++) {
    size_t length = strlen(PREFIXES[index]);
    if (!strncmp(name, PREFIXES[index], length) && name[length] >= 'A' && name[length] <= 'Z') return 1;
  }
  return 0;
}

static void *defined(const char *name) { return real_dlsym()(dlopen("libcuda.so.1", LAZY | NO_LOAD), name); }

/* A function that the stand-in does not define succeeds, and makes a handle if its name says so. */
static void *simulated(const char *name) {
  void *function = defined(name);
  if (function) return function;
  return strstr(name, "Create") || strstr(name, "Instantiate") ? (void *)create : (void *)succeed;
}

/* The last call must be a jump, so that the real `dlsym` sees who has asked for the next library's symbol. */
void *dlsym(void *library, const char *name) {
  if (is_simulated(name)) return simulated(name);
  return real_dlsym()(library, name);
}

/* It is asked for names without their version. */
int cuGetProcAddress(const char *name, void **function) {
  char versioned[128];
  snprintf(versioned, sizeof versioned, "%s_v2", name);
  GIVE(function, simulated(defined(versioned) ? versioned : name));
}

int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status) {
  if (status) *status = SUCCESS;
  return cuGetProcAddress(name, function);
}
