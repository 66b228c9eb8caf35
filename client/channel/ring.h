/* A queue in shared memory, with one writer and one reader, neither of which ever waits.
 *
 * Format: a power of two of 32-byte slots, and two counts of slots that only grow: `written` and
 * `read`. The first byte of a slot is its kind. A kind below VS_FIRST_MESSAGE_KIND is a vs_action,
 * and the slot is a whole event. Any other heads a message: its `size_bytes` of payload fill the
 * following slots, wrapping at the end. The writer publishes a message only once it is whole, so a
 * writer that is killed leaves a valid ring. */
#ifndef VS_CLIENT_CHANNEL_RING_H
#define VS_CLIENT_CHANNEL_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VS_FIRST_MESSAGE_KIND = 32, VS_PREFETCH_SLOTS = 16 };

typedef struct {
  uint8_t kind;
  uint8_t gpu;
  uint32_t stack;
  uint64_t ticks;
  uint64_t address;
  uint64_t size_bytes;
} vs_slot;

_Static_assert(sizeof(vs_slot) == 32, "the ring's format");

/* The shared part. */
typedef struct {
  alignas(128) _Atomic uint64_t written;
  alignas(128) _Atomic uint64_t read;
} vs_ring_counts;

/* One side's view. A view is either written or read, by one thread at a time. */
typedef struct {
  vs_ring_counts *counts;
  vs_slot *slots;
  uint64_t capacity;
  uint64_t position; /* This side's count. */
  uint64_t other;    /* The other side's, as last seen: looking costs a cache miss. */
} vs_ring;

/* A writer's view must be made while the ring is empty. */
vs_ring vs_ring_view(vs_ring_counts *counts, vs_slot *slots, size_t size_bytes);

/* Drops what is unread. For either side, once the other has gone. */
void vs_ring_empty(vs_ring *ring);

static inline bool vs_ring_has_room(vs_ring *ring, uint64_t slots) {
  if (ring->position - ring->other + slots <= ring->capacity) return true;
  ring->other = atomic_load_explicit(&ring->counts->read, memory_order_acquire);
  return ring->position - ring->other + slots <= ring->capacity;
}

/* Both pushes return false, and write nothing, unless `spare_bytes` would stay free. */
static inline bool vs_ring_push_event(vs_ring *ring, vs_slot event, size_t spare_bytes) {
  if (!vs_ring_has_room(ring, 1 + spare_bytes / sizeof event)) return false;
  /* The ring is larger than the caches, and a store that misses would stall the unlock after it. */
  __builtin_prefetch(&ring->slots[(ring->position + VS_PREFETCH_SLOTS) & (ring->capacity - 1)], 1);
  ring->slots[ring->position++ & (ring->capacity - 1)] = event;
  atomic_store_explicit(&ring->counts->written, ring->position, memory_order_release);
  return true;
}

bool vs_ring_push(vs_ring *ring, int kind, const void *payload, size_t size_bytes,
                  size_t spare_bytes);

/* The next slot, or NULL. It stays valid until vs_ring_release(). */
static inline const vs_slot *vs_ring_peek(vs_ring *ring) {
  if (ring->position == ring->other)
    ring->other = atomic_load_explicit(&ring->counts->written, memory_order_acquire);
  return ring->position == ring->other ? NULL : &ring->slots[ring->position & (ring->capacity - 1)];
}

static inline void vs_ring_skip_event(vs_ring *ring) {
  ring->position++;
}

/* Takes the message that vs_ring_peek() showed, and returns its kind. The rest of `payload` is left
 * as it was. Returns VS_ERR_CORRUPT if the message does not fit `payload` or the ring. */
int vs_ring_take(vs_ring *ring, void *payload, size_t room_bytes);

/* Gives what was skipped and taken back to the writer. */
static inline void vs_ring_release(vs_ring *ring) {
  atomic_store_explicit(&ring->counts->read, ring->position, memory_order_release);
}

/* Verifies that the unread slots are whole events and messages. For tests. */
int vs_ring_check(const vs_ring *ring);

#endif
