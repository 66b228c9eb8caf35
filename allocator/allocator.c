/* The public allocator: one locked heap for each GPU, which also feeds the recorder. */
#include <pthread.h>
#include <stdatomic.h>

#include "allocator/heap.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/numbers.h"

typedef struct {
  pthread_mutex_t lock;
  vs_heap heap;
} locked_heap;

static locked_heap heaps[VS_MAX_GPUS];
static vs_source source;

/* 0 until the heaps are ready. */
static atomic_int gpu_count;

/* Where vs_free looks first. */
static atomic_int latest_gpu;

static vs_heap *lock_heap(int gpu) {
  pthread_mutex_lock(&heaps[gpu].lock);
  return &heaps[gpu].heap;
}

static void unlock_heap(int gpu) {
  pthread_mutex_unlock(&heaps[gpu].lock);
}

static int source_get_stats(int gpu, vs_stats *stats) {
  *stats = lock_heap(gpu)->stats;
  unlock_heap(gpu);
  return VS_OK;
}

static int source_reset_peak(int gpu, vs_stats *before) {
  vs_heap *heap = lock_heap(gpu);
  *before = heap->stats;
  vs_heap_reset_peak(heap);
  unlock_heap(gpu);
  return VS_OK;
}

static void source_get_policy(vs_policy *policy) {
  *policy = heaps[0].heap.policy;
}

static int describe(int count, vs_layout *layout, bool cut) {
  int status = VS_OK;
  for (int gpu = 0; gpu < count && status == VS_OK; gpu++) {
    vs_heap *heap = lock_heap(gpu);
    status = vs_heap_describe(heap, layout);
    if (cut) vs_source_cut(gpu, heap->stats.active_bytes);
    unlock_heap(gpu);
  }
  return status;
}

static int source_get_layout(vs_layout *layout) {
  return describe(source.gpu_count, layout, true);
}

static int open_heaps(void) {
  int count = vs_driver_open();
  if (count <= 0) return count < 0 ? count : vs_fail(VS_ERR_DRIVER, "the driver reports no GPU");
  count = VS_MIN(count, VS_MAX_GPUS);
  for (int gpu = 0; gpu < count; gpu++) {
    pthread_mutex_init(&heaps[gpu].lock, NULL);
    heaps[gpu].heap.device.gpu = gpu;
  }
  source = (vs_source){VS_SOURCE_ALLOCATOR,
                       count,
                       .get_stats = source_get_stats,
                       .reset_peak = source_reset_peak,
                       .empty_cache = vs_empty_cache,
                       .get_policy = source_get_policy,
                       .get_layout = source_get_layout};
  /* If another source came first, the allocator works all the same, unobserved. */
  bool observed = vs_source_attach(&source) == VS_OK;
  for (int gpu = 0; observed && gpu < count; gpu++) {
    lock_heap(gpu)->observe = vs_source_record;
    unlock_heap(gpu);
  }
  gpu_count = count;
  return VS_OK;
}

static int ensure_open(void) {
  static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
  if (gpu_count) return VS_OK;
  pthread_mutex_lock(&opening);
  int status = gpu_count ? VS_OK : open_heaps();
  pthread_mutex_unlock(&opening);
  return status;
}

int vs_malloc(void **pointer, size_t size_bytes, int gpu, vs_stream stream) {
  if (!pointer) return vs_fail(VS_ERR_INVALID, "vs_malloc needs a place for the pointer");
  *pointer = NULL;
  VS_TRY(ensure_open());
  if (gpu < 0 || gpu >= gpu_count)
    return vs_fail(VS_ERR_INVALID, "there is no GPU %d: this process sees %d", gpu, gpu_count);
  if (size_bytes == 0) return VS_OK;
  uint64_t address = 0;
  int status = vs_heap_allocate(lock_heap(gpu), size_bytes, (uintptr_t)stream, &address);
  vs_source_event failure = heaps[gpu].heap.failure;
  bool is_observed = heaps[gpu].heap.observe;
  unlock_heap(gpu);
  if (status == VS_ERR_OUT_OF_MEMORY && is_observed) vs_source_out_of_memory(&failure, 0);
  atomic_store_explicit(&latest_gpu, gpu, memory_order_relaxed);
  *pointer = (void *)(uintptr_t)address;
  return status;
}

int vs_free(void *pointer) {
  if (!pointer) return VS_OK;
  int count = gpu_count;
  int gpu = atomic_load_explicit(&latest_gpu, memory_order_relaxed);
  for (int tried = 0; tried < count; tried++, gpu = (gpu + 1) % count) {
    bool freed = vs_heap_free(lock_heap(gpu), (uintptr_t)pointer);
    unlock_heap(gpu);
    if (freed) return VS_OK;
  }
  return vs_fail(VS_ERR_INVALID, "%p was already freed, or did not come from vs_malloc", pointer);
}

int vs_block_size(const void *pointer, size_t *size_bytes) {
  if (!size_bytes) return vs_fail(VS_ERR_INVALID, "vs_block_size needs a place for the size");
  *size_bytes = 0;
  for (int gpu = 0; gpu < gpu_count && !*size_bytes; gpu++) {
    *size_bytes = vs_heap_block_size(lock_heap(gpu), (uintptr_t)pointer);
    unlock_heap(gpu);
  }
  return *size_bytes ? VS_OK
                     : vs_fail(VS_ERR_NOT_FOUND, "%p is not in an allocated block", pointer);
}

int vs_empty_cache(void) {
  int status = VS_OK;
  for (int gpu = 0; gpu < gpu_count && status == VS_OK; gpu++) {
    status = vs_heap_empty_cache(lock_heap(gpu));
    unlock_heap(gpu);
  }
  return status;
}

int vs_get_layout(vs_layout *layout) {
  if (!layout) return vs_fail(VS_ERR_INVALID, "vs_get_layout needs a place for the layout");
  *layout = (vs_layout){0};
  int status = describe(gpu_count, layout, false);
  if (status < 0) vs_layout_free(layout);
  return status;
}
