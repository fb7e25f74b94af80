/* What the files of the stand-in share. It includes no header, so it builds anywhere and loads in any base. The
 * numbers and layouts in these files are those of NVIDIA's public headers. */

#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef unsigned long size_t;
typedef long int64_t;
#define NULL ((void *)0)
#define PRIVATE __attribute__((visibility("hidden")))

/* The C library of the process that loads the stand-in has these. */
void *calloc(size_t count, size_t size);
void free(void *memory);
char *getenv(const char *name);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
void *mmap(void *address, size_t size, int protection, int flags, int file, long offset);
int munmap(void *address, size_t size);
int snprintf(char *to, size_t size, const char *format, ...);
int strcmp(const char *left, const char *right);
size_t strlen(const char *text);
int strncmp(const char *left, const char *right, size_t size);
char *strstr(const char *text, const char *part);
long strtol(const char *text, char **end, int base);
long write(int file, const void *bytes, size_t size);

/* The driver and the runtime give these statuses the same numbers. */
enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NO_CODE = 209, NOT_SUPPORTED = 801 };

enum { MAX_CARDS = 8, CUDA_VERSION = 13000, MAX_THREADS = 1024 };
#define CARD_MEMORY (16ul << 30)

/* Writes one answer, and returns success. */
#define GIVE(pointer, value) return *(pointer) = (value), SUCCESS
/* Defines a function that does nothing. */
#define SUCCEED(name) \
  int name(void) { return SUCCESS; }
/* Defines a function whose first argument receives a new handle. */
#define CREATE(name) \
  int name(void **handle) { GIVE(handle, new_handle()); }
/* Gives a function of the same file another name. */
#define ALIAS(name, function) extern __typeof__(function) name __attribute__((alias(#function)));

PRIVATE int card_count(void);
/* As in sm_86. */
PRIVATE int card_capability(void);
PRIVATE int card_attribute(int attribute);
PRIVATE int current_card(void);
PRIVATE void set_current_card(int card);
PRIVATE void *new_handle(void);
/* SUCCESS or NO_CODE, for a fat binary or for the wrapper that nvcc puts around one. */
PRIVATE int check_code(const void *image);

int cuMemAlloc_v2(void **memory, size_t size);
int cuMemFree_v2(void *memory);
int cuMemGetInfo_v2(size_t *unused, size_t *total);
int cuDeviceGetName(char *name, int size, int card);
int cuGetErrorName(int status, const char **name);
