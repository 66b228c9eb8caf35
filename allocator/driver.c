#include "allocator/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

/* Each entry point by its exact symbol. Bare names would follow the headers' version, and newer
 * headers name symbols that older drivers lack. */
#define ENTRY_POINTS(X)                                                                            \
  X(cuInit)                                                                                        \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceTotalMem_v2)                                                                           \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxGetDevice)                                                                                \
  X(cuCtxPushCurrent_v2)                                                                           \
  X(cuCtxPopCurrent_v2)                                                                            \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuMemAlloc_v2)                                                                                 \
  X(cuMemFree_v2)                                                                                  \
  X(cuMemGetInfo_v2)

#define DECLARE(name) __typeof__(name) *call_##name;
static struct {
  ENTRY_POINTS(DECLARE)
  CUresult (*call_cuDeviceGetUuid_v2)(CUuuid *uuid, CUdevice device); /* May be NULL. */
} table;

static char load_failure[256];

static void *find(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function)
    snprintf(load_failure, sizeof load_failure, "it has no %s; CUDA 11 or newer is needed", name);
  return function;
}

static void load_once(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    vs_text_copy(load_failure, sizeof load_failure, dlerror());
    return;
  }
#define RESOLVE(name) table.call_##name = (__typeof__(name) *)find(library, #name);
  ENTRY_POINTS(RESOLVE)
  /* The older form differs only in naming a MIG instance by its card. */
  void *get_uuid = dlsym(library, "cuDeviceGetUuid_v2");
  if (!get_uuid) get_uuid = dlsym(library, "cuDeviceGetUuid");
  table.call_cuDeviceGetUuid_v2 = (__typeof__(table.call_cuDeviceGetUuid_v2))get_uuid;
}

static int load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_once);
  if (!*load_failure) return VS_OK;
  return vs_fail(VS_ERR_DRIVER, "cannot use the NVIDIA driver: %s", load_failure);
}

static int check(CUresult result, const char *name) {
  if (result == CUDA_SUCCESS) return VS_OK;
  const char *text = NULL;
  table.call_cuGetErrorString(result, &text);
  return vs_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? VS_ERR_OUT_OF_MEMORY : VS_ERR_DRIVER,
                 "%s failed: %s (%d)", name, text ? text : "unknown error", (int)result);
}

#define CALL(name, ...) check(table.call_##name(__VA_ARGS__), #name)

int vs_driver_open(void) {
  int count;
  VS_TRY(load());
  VS_TRY(CALL(cuInit, 0));
  VS_TRY(CALL(cuDeviceGetCount, &count));
  return count;
}

vs_card vs_driver_describe(int gpu) {
  vs_card card = {0};
  CUdevice device;
  if (load() < 0 || CALL(cuDeviceGet, &device, gpu) < 0) return card;
  size_t total;
  if (CALL(cuDeviceTotalMem_v2, &total, device) == VS_OK) card.capacity_bytes = total;
  CUuuid uuid;
  if (!table.call_cuDeviceGetUuid_v2 || CALL(cuDeviceGetUuid_v2, &uuid, device) < 0) return card;
  size_t length = (size_t)snprintf(card.uuid, sizeof card.uuid, "GPU");
  for (int i = 0; i < 16; i++) {
    bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    length += (size_t)snprintf(card.uuid + length, sizeof card.uuid - length, "%s%02x",
                               dash ? "-" : "", (unsigned char)uuid.bytes[i]);
  }
  return card;
}

void vs_driver_relax_capture(void) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (load() == VS_OK) table.call_cuThreadExchangeStreamCaptureMode(&mode);
}

static int choose_context(vs_driver_gpu *gpu) {
  CUdevice wanted;
  VS_TRY(CALL(cuDeviceGet, &wanted, gpu->gpu));
  CUcontext current;
  CUdevice current_device;
  VS_TRY(CALL(cuCtxGetCurrent, &current));
  if (current) VS_TRY(CALL(cuCtxGetDevice, &current_device));
  if (!current || current_device != wanted)
    VS_TRY(CALL(cuDevicePrimaryCtxRetain, &current, wanted));
  gpu->context = current;
  return VS_OK;
}

/* Between enter and leave, the GPU's context is current. The caller's own comes back afterwards. */
static int enter(vs_driver_gpu *gpu) {
  if (!gpu->context) VS_TRY(choose_context(gpu));
  return CALL(cuCtxPushCurrent_v2, gpu->context);
}

static int leave(int status) {
  CUcontext popped;
  table.call_cuCtxPopCurrent_v2(&popped);
  return status;
}

int vs_driver_allocate(vs_driver_gpu *gpu, uint64_t size_bytes, uint64_t *address) {
  CUdeviceptr pointer = 0;
  VS_TRY(enter(gpu));
  int status = leave(CALL(cuMemAlloc_v2, &pointer, size_bytes));
  *address = pointer;
  return status;
}

int vs_driver_release(vs_driver_gpu *gpu, uint64_t address) {
  VS_TRY(enter(gpu));
  return leave(CALL(cuMemFree_v2, address));
}

uint64_t vs_driver_free_bytes(vs_driver_gpu *gpu) {
  size_t free_bytes;
  size_t total;
  if (enter(gpu) < 0 || leave(CALL(cuMemGetInfo_v2, &free_bytes, &total)) < 0) return 0;
  return free_bytes;
}
