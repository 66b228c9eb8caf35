/* The process's heaps, one for each GPU, each with its lock. They are the recorder's source. */
#ifndef VS_ALLOCATOR_HEAPS_H
#define VS_ALLOCATOR_HEAPS_H

#include "allocator/heap/heap.h"
#include "base/latch.h"
#include "base/limits.h"

typedef struct {
  vs_latch latch; /* Covers the rest. */
  vs_device device;
  vs_heap heap;
} vs_locked_heap;

typedef struct {
  atomic_int count; /* 0 until they are open. */
  _Atomic(const vs_binding *) binding;
  bool is_source; /* Set before `count`. */
  vs_locked_heap gpus[VS_MAX_GPUS];
} vs_heap_table;

extern vs_heap_table vs_heaps __attribute__((visibility("hidden")));

/* Opens them if need be, and fails unless there is such a GPU. */
int vs_heaps_check_gpu(int gpu);

static inline vs_heap *vs_heaps_lock(int gpu) {
  vs_latch_lock(&vs_heaps.gpus[gpu].latch);
  return &vs_heaps.gpus[gpu].heap;
}

/* Returns the status, so that a call under the lock can be its argument. */
static inline int vs_heaps_unlock(int gpu, int status) {
  vs_latch_unlock(&vs_heaps.gpus[gpu].latch);
  return status;
}

/* With `cut`, it also marks the moment among each GPU's events. */
int vs_heaps_describe(vs_layout *layout, bool cut);

/* Of the one pool, or with NULL of all. */
int vs_heaps_empty_cache(const vs_pool *only);

#endif
