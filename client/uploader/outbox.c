#include "client/uploader/outbox.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/limits.h"

typedef struct parcel {
  TAILQ_ENTRY(parcel) link;
  uint64_t sequence;
  uint64_t flush;
  bool only_status;
  size_t size_bytes;
  uint8_t data[];
} parcel;

static struct {
  pthread_mutex_t lock; /* Covers the rest. */
  pthread_cond_t changed;
  TAILQ_HEAD(parcel_list, parcel) parcels;
  size_t size_bytes;
  bool has_last;
  bool connected;
  int64_t disconnected_ms;
} outbox = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
            TAILQ_HEAD_INITIALIZER(outbox.parcels)};

static void lock(void) {
  pthread_mutex_lock(&outbox.lock);
}

static void announce_and_unlock(void) {
  pthread_cond_broadcast(&outbox.changed);
  pthread_mutex_unlock(&outbox.lock);
}

static void discard(parcel *discarded) {
  TAILQ_REMOVE(&outbox.parcels, discarded, link);
  outbox.size_bytes -= discarded->size_bytes;
  free(discarded);
}

void vs_outbox_add(vs_pb_batch *batch, uint64_t flush) {
  vs_pb_upstream message = VRAMSCOPE__V1__UPSTREAM__INIT;
  message.message_case = VS_PB_CASE(UPSTREAM, BATCH);
  message.batch = batch;
  parcel *added = vs_alloc(1, sizeof *added + protobuf_c_message_get_packed_size(&message.base));
  added->size_bytes = protobuf_c_message_pack(&message.base, added->data);
  added->sequence = batch->sequence;
  added->flush = flush;
  added->only_status = !flush && !batch->n_symbols && !batch->n_recordings && !batch->n_chunks &&
                       !batch->n_snapshots && !batch->n_replies && !batch->n_ooms;
  lock();
  /* A newer status makes an older one worthless, so an idle job's outbox does not grow. */
  parcel *previous = TAILQ_LAST(&outbox.parcels, parcel_list);
  if (previous && previous->only_status) discard(previous);
  while (outbox.size_bytes >= VS_OUTBOX_BYTES) pthread_cond_wait(&outbox.changed, &outbox.lock);
  TAILQ_INSERT_TAIL(&outbox.parcels, added, link);
  outbox.size_bytes += added->size_bytes;
  outbox.has_last = batch->status->ending != VS_PB(ENDING, UNSPECIFIED);
  announce_and_unlock();
}

void vs_outbox_connect(void) {
  lock();
  outbox.connected = true;
  announce_and_unlock();
}

void vs_outbox_disconnect(void) {
  lock();
  if (outbox.connected) outbox.disconnected_ms = vs_now_ms();
  outbox.connected = false;
  announce_and_unlock();
}

static const parcel *first_after(uint64_t sequence) {
  const parcel *at = TAILQ_FIRST(&outbox.parcels);
  while (at && at->sequence <= sequence) at = TAILQ_NEXT(at, link);
  return at;
}

vs_bytes vs_outbox_next(vs_arena *arena, uint64_t *sequence) {
  vs_bytes copy = {0};
  lock();
  const parcel *next = NULL;
  while (outbox.connected && !(next = first_after(*sequence)))
    pthread_cond_wait(&outbox.changed, &outbox.lock);
  if (next) {
    copy = (vs_bytes){vs_arena_copy(arena, next->data, next->size_bytes), next->size_bytes};
    *sequence = next->sequence;
  }
  pthread_mutex_unlock(&outbox.lock);
  return copy;
}

uint64_t vs_outbox_acknowledge(uint64_t sequence) {
  uint64_t flush = 0;
  lock();
  for (parcel *at = TAILQ_FIRST(&outbox.parcels), *next; at && at->sequence <= sequence;
       at = next) {
    next = TAILQ_NEXT(at, link);
    vs_raise_to(&flush, at->flush);
    discard(at);
  }
  announce_and_unlock();
  return flush;
}

bool vs_outbox_wait_until_delivered(void) {
  int64_t began_ms = vs_now_ms();
  lock();
  bool delivered;
  while (!(delivered = outbox.has_last && TAILQ_EMPTY(&outbox.parcels))) {
    int64_t deadline_ms = began_ms + VS_DRAIN_TIMEOUT_MS;
    int64_t linger_ms = VS_MAX(began_ms, outbox.disconnected_ms) + VS_LINGER_MS;
    if (!outbox.connected) deadline_ms = VS_MIN(deadline_ms, linger_ms);
    if (!vs_cond_wait_until(&outbox.changed, &outbox.lock, deadline_ms)) break;
  }
  pthread_mutex_unlock(&outbox.lock);
  return delivered;
}
