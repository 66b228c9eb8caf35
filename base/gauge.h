/* One GPU's requested bytes, followed event by event whether or not the process records, so that
 * its lowest and highest between two readings are known.
 *
 * The GPU's allocator lock orders the writers, so no operation need be locked. A reading that
 * crosses a write may leave an extreme to the next reading as well. */
#ifndef VS_BASE_GAUGE_H
#define VS_BASE_GAUGE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <vramscope/source.h>

/* The bytes count from whenever the source attached. */
typedef struct {
  alignas(64) _Atomic int64_t now;
  _Atomic int64_t lowest; /* Of what allocations met. */
  _Atomic int64_t highest;
  _Atomic uint64_t changes;
} vs_gauge;

#define VS_GAUGE_GET(member) atomic_load_explicit(&gauge->member, memory_order_relaxed)
#define VS_GAUGE_SET(member, value)                                                                \
  atomic_store_explicit(&gauge->member, value, memory_order_relaxed)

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
