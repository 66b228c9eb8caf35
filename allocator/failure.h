/* Telling the recorder, the observers and the caller that memory has run out. */
#ifndef VS_ALLOCATOR_FAILURE_H
#define VS_ALLOCATOR_FAILURE_H

#include "allocator/heap/heap.h"

typedef struct {
  vs_source_event event;
  vs_oom facts;
  vs_stats stats;
  uint64_t largest_free_bytes;
  bool is_expandable;
  bool is_routed;
} vs_failure;

/* Under the heap's lock, just after the failure. */
vs_failure vs_failure_of(vs_heap *heap);

/* With no lock held. Returns VS_ERR_OUT_OF_MEMORY. */
int vs_failure_report(const vs_failure *failure);

#endif
