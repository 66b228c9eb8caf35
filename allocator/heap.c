/* A segment is one allocation from the driver, cut into a list of blocks. It belongs to a pool: one
 * stream, and small or large requests. A request takes the smallest free block of its pool that
 * fits, lowest address first, and splits off the rest if the policy says so. A freed block merges
 * with free neighbours, so no two free blocks touch. Segments go back to the driver only when the
 * cache is emptied, on request or because the GPU is full. */
#include "allocator/heap.h"

#include <inttypes.h>
#include <stdlib.h>

#include "allocator/policy.h"
#include "base/error.h"

typedef struct vs_heap_segment {
  RB_ENTRY(vs_heap_segment) node;
  uint64_t address;
  uint64_t size_bytes;
  struct vs_heap_block *first;
} segment;

typedef struct vs_heap_block {
  RB_ENTRY(vs_heap_block) node; /* In the cache, while free. */
  uint64_t stream;
  uint64_t size_bytes;
  uint64_t address;
  uint64_t requested_bytes; /* 0 while free. */
  struct vs_heap_block *previous;
  struct vs_heap_block *next;
  bool small;
} block;

static int compare_blocks(const block *a, const block *b) {
  if (a->small != b->small) return VS_ORDER(a->small, b->small);
  if (a->stream != b->stream) return VS_ORDER(a->stream, b->stream);
  if (a->size_bytes != b->size_bytes) return VS_ORDER(a->size_bytes, b->size_bytes);
  return VS_ORDER(a->address, b->address);
}

/* Descending, so that RB_NFIND gives the segment at or below an address. */
static int compare_segments(const segment *a, const segment *b) {
  return VS_ORDER(b->address, a->address);
}

VS_TREE_FUNCTIONS(vs_heap_cache, vs_heap_block, node, compare_blocks)
VS_TREE_FUNCTIONS(vs_heap_segments, vs_heap_segment, node, compare_segments)

static void emit(vs_heap *heap, vs_action action, uint64_t address, uint64_t size_bytes,
                 uint64_t stream) {
  if (!heap->observe) return;
  heap->observe(
      &(vs_source_event){action, heap->device.gpu, address, size_bytes, .lane.stream = stream});
}

static void keep_record(vs_heap *heap, block *record) {
  record->next = heap->spare;
  heap->spare = record;
}

static block *take_record(vs_heap *heap) {
  block *record = heap->spare;
  heap->spare = record->next;
  return record;
}

/* Gets all the host memory that one allocation can need, so that it cannot fail half done. */
static int prepare(vs_heap *heap) {
  while (!heap->spare || !heap->spare->next) {
    block *record = malloc(sizeof *record);
    if (!record) return VS_ERR_HOST_MEMORY;
    keep_record(heap, record);
  }
  return vs_map_make_room(&heap->live);
}

static int no_host_memory(void) {
  return vs_fail(VS_ERR_HOST_MEMORY, "out of host memory");
}

static int out_of_memory(vs_heap *heap, uint64_t size_bytes, uint64_t stream) {
  uint64_t free_bytes = vs_driver_free_bytes(&heap->device);
  heap->stats.ooms++;
  heap->failure = (vs_source_event){VS_ACTION_OOM, heap->device.gpu, free_bytes, size_bytes};
  emit(heap, VS_ACTION_OOM, free_bytes, size_bytes, stream);
  char text[4][VS_FORMAT_BYTES_SIZE];
  return vs_fail(
      VS_ERR_OUT_OF_MEMORY,
      "GPU %d is out of memory: %s was asked for and %s is free; this process has %s "
      "allocated and %s more in partly used segments",
      heap->device.gpu, vs_format_bytes(size_bytes, text[0]), vs_format_bytes(free_bytes, text[1]),
      vs_format_bytes(heap->stats.allocated_bytes, text[2]),
      vs_format_bytes(heap->stats.reserved_bytes - heap->stats.allocated_bytes, text[3]));
}

/* Makes a segment for a block like `wanted`. Its one free block is not in the cache. */
static int add_segment(vs_heap *heap, const block *wanted, block **whole) {
  uint64_t size_bytes = vs_policy_segment_bytes(wanted->size_bytes);
  segment *added = malloc(sizeof *added);
  if (!added) return no_host_memory();
  uint64_t address;
  int status = vs_driver_allocate(&heap->device, size_bytes, &address);
  if (status == VS_ERR_OUT_OF_MEMORY) {
    heap->stats.retries++;
    status = vs_heap_empty_cache(heap);
    if (status == VS_OK) status = vs_driver_allocate(&heap->device, size_bytes, &address);
  }
  if (status < 0) {
    free(added);
    return status == VS_ERR_OUT_OF_MEMORY ? out_of_memory(heap, wanted->size_bytes, wanted->stream)
                                          : status;
  }
  *whole = take_record(heap);
  **whole = (block){.stream = wanted->stream,
                    .small = wanted->small,
                    .address = address,
                    .size_bytes = size_bytes};
  *added = (segment){.address = address, .size_bytes = size_bytes, .first = *whole};
  RB_INSERT(vs_heap_segments, &heap->segments, added);
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): addresses differ, so it went in. */
  heap->stats.reserved_bytes += size_bytes;
  vs_raise_to(&heap->stats.peak_reserved_bytes, heap->stats.reserved_bytes);
  emit(heap, VS_ACTION_SEGMENT_ALLOC, address, size_bytes, wanted->stream);
  return VS_OK;
}

static void split(vs_heap *heap, block *front, uint64_t size_bytes) {
  block *rest = take_record(heap);
  *rest = *front;
  rest->address += size_bytes;
  rest->size_bytes -= size_bytes;
  rest->previous = front;
  if (rest->next) rest->next->previous = rest;
  front->next = rest;
  front->size_bytes = size_bytes;
  RB_INSERT(vs_heap_cache, &heap->cache, rest);
}

static void count_allocation(vs_stats *stats, const block *taken) {
  stats->allocations++;
  stats->allocated_bytes += taken->size_bytes;
  stats->active_bytes += taken->size_bytes;
  stats->requested_bytes += taken->requested_bytes;
  vs_raise_to(&stats->peak_allocated_bytes, stats->allocated_bytes);
  vs_raise_to(&stats->lifetime_peak_allocated_bytes, stats->allocated_bytes);
  vs_raise_to(&stats->peak_requested_bytes, stats->requested_bytes);
}

int vs_heap_allocate(vs_heap *heap, uint64_t requested_bytes, uint64_t stream, uint64_t *address) {
  if (requested_bytes > VS_MAX_REQUEST_BYTES) return out_of_memory(heap, requested_bytes, stream);
  if (prepare(heap) < 0) return no_host_memory();
  uint64_t rounded_bytes = vs_policy_round(&heap->policy, requested_bytes);
  block wanted = {.stream = stream,
                  .size_bytes = rounded_bytes,
                  .small = rounded_bytes <= VS_SMALL_BLOCK_BYTES};
  block *found = RB_NFIND(vs_heap_cache, &heap->cache, &wanted);
  if (found && found->small == wanted.small && found->stream == stream)
    RB_REMOVE(vs_heap_cache, &heap->cache, found);
  else
    VS_TRY(add_segment(heap, &wanted, &found));

  uint64_t size_bytes = vs_policy_take(&heap->policy, rounded_bytes, found->size_bytes, false);
  if (size_bytes < found->size_bytes) split(heap, found, size_bytes);
  found->requested_bytes = requested_bytes;
  vs_map_put(&heap->live, found->address, (uintptr_t)found);
  count_allocation(&heap->stats, found);
  emit(heap, VS_ACTION_ALLOC, found->address, requested_bytes, stream);
  *address = found->address;
  return VS_OK;
}

/* The front block survives, so a segment's first block is always the same record. */
static void absorb_next(vs_heap *heap, block *front) {
  block *gone = front->next;
  front->size_bytes += gone->size_bytes;
  front->next = gone->next;
  if (front->next) front->next->previous = front;
  keep_record(heap, gone);
}

bool vs_heap_free(vs_heap *heap, uint64_t address) {
  block *freed = (block *)vs_map_get(&heap->live, address);
  if (!freed) return false;
  vs_map_remove(&heap->live, address);
  heap->stats.allocated_bytes -= freed->size_bytes;
  heap->stats.active_bytes -= freed->size_bytes;
  heap->stats.requested_bytes -= freed->requested_bytes;
  emit(heap, VS_ACTION_FREE_REQUESTED, address, freed->requested_bytes, freed->stream);
  emit(heap, VS_ACTION_FREE_COMPLETED, address, freed->requested_bytes, freed->stream);
  freed->requested_bytes = 0;

  if (freed->next && !freed->next->requested_bytes) {
    RB_REMOVE(vs_heap_cache, &heap->cache, freed->next);
    absorb_next(heap, freed);
  }
  if (freed->previous && !freed->previous->requested_bytes) {
    freed = freed->previous;
    RB_REMOVE(vs_heap_cache, &heap->cache, freed);
    absorb_next(heap, freed);
  }
  RB_INSERT(vs_heap_cache, &heap->cache, freed);
  return true;
}

static segment *segment_at_or_below(vs_heap *heap, uint64_t address) {
  return RB_NFIND(vs_heap_segments, &heap->segments, &(segment){.address = address});
}

uint64_t vs_heap_block_size(vs_heap *heap, uint64_t address) {
  const block *found = (block *)vs_map_get(&heap->live, address);
  if (found) return found->size_bytes;
  const segment *holder = segment_at_or_below(heap, address);
  for (found = holder ? holder->first : NULL; found; found = found->next)
    if (address - found->address < found->size_bytes)
      return found->requested_bytes ? found->size_bytes : 0;
  return 0;
}

int vs_heap_empty_cache(vs_heap *heap) {
  block *cached;
  block *later;
  RB_FOREACH_SAFE (cached, vs_heap_cache, &heap->cache, later) {
    if (cached->previous || cached->next) continue;
    VS_TRY(vs_driver_release(&heap->device, cached->address));
    free(RB_REMOVE(vs_heap_segments, &heap->segments, segment_at_or_below(heap, cached->address)));
    RB_REMOVE(vs_heap_cache, &heap->cache, cached);
    heap->stats.reserved_bytes -= cached->size_bytes;
    emit(heap, VS_ACTION_SEGMENT_FREE, cached->address, cached->size_bytes, cached->stream);
    keep_record(heap, cached);
  }
  return VS_OK;
}

void vs_heap_reset_peak(vs_heap *heap) {
  heap->stats.peak_allocated_bytes = heap->stats.allocated_bytes;
  heap->stats.peak_requested_bytes = heap->stats.requested_bytes;
  heap->stats.peak_reserved_bytes = heap->stats.reserved_bytes;
}

int vs_heap_describe(vs_heap *heap, vs_layout *layout) {
  for (segment *at = RB_MAX(vs_heap_segments, &heap->segments); at;
       at = RB_PREV(vs_heap_segments, &heap->segments, at)) {
    VS_TRY(vs_layout_add_segment(layout, &(vs_segment){at->address, at->size_bytes,
                                                       at->first->stream, .gpu = heap->device.gpu,
                                                       .small = at->first->small}));
    for (const block *part = at->first; part; part = part->next) {
      vs_block_state state = part->requested_bytes ? VS_BLOCK_ALLOCATED : VS_BLOCK_FREE;
      VS_TRY(vs_layout_add_block(
          layout, &(vs_block){part->address, part->size_bytes, part->requested_bytes, state}));
    }
  }
  return VS_OK;
}

#define REQUIRE(condition)                                                                         \
  if (!(condition)) return vs_fail(VS_ERR_CORRUPT, "the heap breaks the rule " #condition)

typedef struct {
  vs_stats stats;
  size_t live_blocks;
  size_t free_blocks;
} tally;

static int check_segment(vs_heap *heap, const segment *checked, tally *sum) {
  uint64_t address = checked->address;
  const block *previous = NULL;
  for (block *at = checked->first; at; previous = at, at = at->next) {
    REQUIRE(at->address == address && at->previous == previous && at->size_bytes > 0);
    REQUIRE(at->stream == checked->first->stream && at->small == checked->first->small);
    address += at->size_bytes;
    if (at->requested_bytes) {
      REQUIRE(vs_map_get(&heap->live, at->address) == (uintptr_t)at);
      REQUIRE(at->requested_bytes <= at->size_bytes);
      sum->live_blocks++;
      sum->stats.allocated_bytes += at->size_bytes;
      sum->stats.requested_bytes += at->requested_bytes;
    } else {
      REQUIRE(RB_FIND(vs_heap_cache, &heap->cache, at) == at);
      REQUIRE(!previous || previous->requested_bytes);
      sum->free_blocks++;
    }
  }
  REQUIRE(address == checked->address + checked->size_bytes);
  sum->stats.reserved_bytes += checked->size_bytes;
  return VS_OK;
}

int vs_heap_check(vs_heap *heap) {
  tally sum = {0};
  segment *checked;
  RB_FOREACH (checked, vs_heap_segments, &heap->segments)
    VS_TRY(check_segment(heap, checked, &sum));
  size_t cached_blocks = 0;
  block *cached;
  RB_FOREACH (cached, vs_heap_cache, &heap->cache) cached_blocks++;
  REQUIRE(sum.live_blocks == heap->live.count && sum.free_blocks == cached_blocks);
  REQUIRE(sum.stats.allocated_bytes == heap->stats.allocated_bytes);
  REQUIRE(sum.stats.requested_bytes == heap->stats.requested_bytes);
  REQUIRE(sum.stats.reserved_bytes == heap->stats.reserved_bytes);
  REQUIRE(heap->stats.allocated_bytes <= heap->stats.peak_allocated_bytes);
  return VS_OK;
}
