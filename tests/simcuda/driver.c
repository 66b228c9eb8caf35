/* The driver API of the simulated GPUs. With device.c it is all that a C program needs. */
#include <cuda.h>
#include <stdio.h>

#include "device.h"

/* A handle of physical memory is its size, above its device. */
enum { MAX_PUSHED = 32, DEVICE_BITS = 8 };

static _Thread_local int pushed[MAX_PUSHED];
static _Thread_local int pushed_count;

static CUcontext context_of(int device) {
  return (CUcontext)((uintptr_t)device + 1);
}

CUresult cuInit(unsigned flags) {
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = sim_device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < sim_device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, (size_t)size, "Simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  *uuid = (CUuuid){.bytes[15] = (char)(device + 1)};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *total, CUdevice device) {
  *total = sim_capacity_bytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = context_of(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = context_of(sim_current_device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  *device = sim_current_device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  sim_current_device = context ? (int)(uintptr_t)context - 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (pushed_count == MAX_PUSHED) return CUDA_ERROR_INVALID_VALUE;
  pushed[pushed_count++] = sim_current_device;
  return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (pushed_count == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_of(sim_current_device);
  sim_current_device = pushed[--pushed_count];
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static _Thread_local CUstreamCaptureMode current;
  CUstreamCaptureMode previous = current;
  current = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "simulated driver error";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **text) {
  return cuGetErrorString(error, text);
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size_bytes) {
  uintptr_t address;
  int error = sim_allocate(size_bytes, &address);
  *pointer = address;
  return (CUresult)error;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return (CUresult)sim_free(pointer);
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = sim_free_bytes();
  *total_bytes = sim_capacity_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size_bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
  *size_bytes = SIM_GRANULE_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t size_bytes, size_t alignment,
                             CUdeviceptr hint, unsigned long long flags) {
  *pointer = sim_reserve(size_bytes);
  return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size_bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  if (!sim_charge(properties->location.id, size_bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle =
      (CUmemGenericAllocationHandle)size_bytes << DEVICE_BITS | (unsigned)properties->location.id;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  sim_refund((int)(handle % (1 << DEVICE_BITS)), handle >> DEVICE_BITS);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  *event = sim_new_handle();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  return sim_is_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  *stream = sim_new_handle();
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  *status =
      sim_is_capturing && stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}
