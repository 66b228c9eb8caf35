/* One GPU's requested bytes, followed event by event whether or not the process records, so that
 * its lowest and highest between two readings are known.
 *
 * The GPU's allocator lock orders the writers, so no operation need be locked. A reading that
 * crosses a write may leave an extreme to the next reading as well.
 *
 * The PyTorch adapter is built with this too, so its atomics are those that C and C++ share. */
#ifndef VS_BASE_GAUGE_H
#define VS_BASE_GAUGE_H

#include <stdalign.h>
#include <vramscope/source.h>

/* The bytes count from whenever the source attached. */
typedef struct vs_gauge {
  alignas(64) int64_t now;
  int64_t lowest; /* Of what allocations met. */
  int64_t highest;
  uint64_t changes;
} vs_gauge;

#define VS_GAUGE_GET(member) __atomic_load_n(&gauge->member, __ATOMIC_RELAXED)
#define VS_GAUGE_SET(member, value) __atomic_store_n(&gauge->member, value, __ATOMIC_RELAXED)

static inline void vs_gauge_apply(vs_gauge *gauge, vs_action action, uint64_t size_bytes) {
  if (action != VS_ACTION_ALLOC && action != VS_ACTION_FREE_COMPLETED) return;
  int64_t before = VS_GAUGE_GET(now);
  int64_t now = before - (int64_t)size_bytes;
  if (action == VS_ACTION_ALLOC) {
    now = before + (int64_t)size_bytes;
    if (before < VS_GAUGE_GET(lowest)) VS_GAUGE_SET(lowest, before);
    if (now > VS_GAUGE_GET(highest)) VS_GAUGE_SET(highest, now);
  }
  VS_GAUGE_SET(now, now);
  VS_GAUGE_SET(changes, VS_GAUGE_GET(changes) + 1);
}

#endif
