/* The CUDA driver, loaded at run time. No other file of the product includes a CUDA header. */
#ifndef VS_ALLOCATOR_DRIVER_H
#define VS_ALLOCATOR_DRIVER_H

#include <vramscope.h>

enum { VS_UUID_SIZE = 48 };

/* One GPU's memory. Its user serializes calls. */
typedef struct {
  int gpu;
  struct CUctx_st *context; /* Chosen by the first call that needs one. */
} vs_driver_gpu;

typedef struct {
  uint64_t capacity_bytes;
  char uuid[VS_UUID_SIZE];
} vs_card;

/* Initializes the driver, which creates no context. Returns the number of GPUs. */
int vs_driver_open(void);

/* Leaves zeros for what the driver will not tell. Needs no context, and initializes nothing. */
vs_card vs_driver_describe(int gpu);

/* Lets this thread, from now on, free memory while another captures a CUDA graph. */
void vs_driver_relax_capture(void);

int vs_driver_allocate(vs_driver_gpu *gpu, uint64_t size_bytes, uint64_t *address);
int vs_driver_release(vs_driver_gpu *gpu, uint64_t address);

/* 0 if it cannot be read. */
uint64_t vs_driver_free_bytes(vs_driver_gpu *gpu);

#endif
