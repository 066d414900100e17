// libcuda.so.1 of an Orin that is not here, for NVIDIA's real cuda-bindings to load.
// Memory is the host's and work is done at once. It runs no kernel, and says so when given one.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NO_BINARY_FOR_GPU = 209, NOT_SUPPORTED = 801 };
enum { MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };

#define SUCCEEDS(name) int name() { return OK; }
#define GIVES(name, type, value) int name(type *out) { *out = value; return OK; }
#define COPIES(name) int name(void *to, void *from, size_t size) { memmove(to, from, size); return OK; }
#define ALLOCATES(name) int name(void **out, size_t size) { *out = calloc(size, 1); return OK; }
#define FREES(name) int name(void *memory) { free(memory); return OK; }

SUCCEEDS(cuInit) SUCCEEDS(cuDevicePrimaryCtxRelease) SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuStreamDestroy)
SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventQuery) SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuCtxSetCurrent)
GIVES(cuDriverGetVersion, int, 12060) GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGet, int, 0)
GIVES(cuDevicePrimaryCtxRetain, long, 1) GIVES(cuStreamCreateWithPriority, long, 1)
GIVES(cuEventCreate, void *, calloc(1, sizeof(double)))
COPIES(cuMemcpyAsync) COPIES(cuMemcpyHtoDAsync)
ALLOCATES(cuMemAlloc) ALLOCATES(cuMemHostAlloc)
FREES(cuMemFree) FREES(cuMemFreeHost) FREES(cuEventDestroy)

int cuModuleLoadData() { return NO_BINARY_FOR_GPU; }
int cuStreamBeginCapture() { return NOT_SUPPORTED; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -5; return OK; }
int cuDeviceGetName(char *name) { strcpy(name, "Orin"); return OK; }
int cuMemHostGetDevicePointer(void **out, void *host) { *out = host; return OK; }
int cuMemsetD8(void *memory, unsigned char value, size_t size) { memset(memory, value, size); return OK; }
int cuEventElapsedTime(float *ms, double *first, double *second) { *ms = *second - *first; return OK; }

int cuEventRecordWithFlags(double *ms) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
  return OK;
}

int cuDeviceGetAttribute(int *value, int attribute) {  // an AGX Orin at 30 W
  *value = attribute == INTEGRATED ? 1 : attribute == MINOR ? 7
         : attribute == MAJOR || attribute == MULTIPROCESSORS ? 8 : 0;
  return OK;
}

// The bindings find every other function through this one.
int cuGetProcAddress_v2(const char *name, void **function) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  return OK;
}
