/* The caching allocator of one GPU. It has no lock and no globals: its user serializes calls. */
#ifndef VS_ALLOCATOR_HEAP_H
#define VS_ALLOCATOR_HEAP_H

#include <vramscope/source.h>

#include "allocator/driver.h"
#include "base/map.h"
#include "base/tree.h"

typedef struct {
  vs_driver_gpu device;
  vs_policy policy;
  vs_stats stats;
  void (*observe)(const vs_source_event *event); /* May be NULL. */
  RB_HEAD(vs_heap_cache, vs_heap_block) cache;   /* Free blocks, by pool, size and address. */
  RB_HEAD(vs_heap_segments, vs_heap_segment) segments;
  vs_source_event failure;     /* The latest. */
  vs_map live;                 /* Allocated blocks, by address. */
  struct vs_heap_block *spare; /* Records for reuse, linked by `next`. */
} vs_heap;

/* A heap starts as zeros, with device.gpu set. */
int vs_heap_allocate(vs_heap *heap, uint64_t requested_bytes, uint64_t stream, uint64_t *address);

/* False if the address is not that of an allocated block. */
bool vs_heap_free(vs_heap *heap, uint64_t address);

/* The size of the allocated block that holds the address, or 0. */
uint64_t vs_heap_block_size(vs_heap *heap, uint64_t address);

int vs_heap_empty_cache(vs_heap *heap);
void vs_heap_reset_peak(vs_heap *heap);
int vs_heap_describe(vs_heap *heap, vs_layout *layout);

/* Verifies every invariant, slowly. For tests. */
int vs_heap_check(vs_heap *heap);

#endif
