#include "client/uploader/encoder.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/limits.h"
#include "client/uploader/outbox.h"
#include "client/uploader/symbolizer.h"
#include "history/codec.h"

static struct {
  pthread_mutex_t lock; /* Covers the rest. */
  pthread_cond_t changed;
  vs_draft *first;
  vs_draft *last;
  size_t count;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static atomic_bool must_repeat_symbols;

/* Every Symbols that was sent, compressed. The job's tables bound it. The encoder's thread owns it.
 */
static struct {
  vs_arena arena;
  ProtobufCBinaryData *frames;
  size_t count;
  size_t next; /* The first that the aggregator lacks. */
} sent;

void vs_encoder_submit(vs_draft *draft) {
  pthread_mutex_lock(&queue.lock);
  while (queue.count == VS_MAX_DRAFTS) pthread_cond_wait(&queue.changed, &queue.lock);
  *(queue.count++ ? &queue.last->next : &queue.first) = draft;
  queue.last = draft;
  pthread_cond_broadcast(&queue.changed);
  pthread_mutex_unlock(&queue.lock);
}

static vs_draft *take(void) {
  pthread_mutex_lock(&queue.lock);
  while (queue.count == 0) pthread_cond_wait(&queue.changed, &queue.lock);
  vs_draft *draft = queue.first;
  queue.first = draft->next;
  queue.count--;
  pthread_cond_broadcast(&queue.changed);
  pthread_mutex_unlock(&queue.lock);
  return draft;
}

void vs_encoder_repeat_symbols(void) {
  must_repeat_symbols = true;
}

static void attach_symbols(vs_draft *draft) {
  for (size_t i = 0; i < draft->native_site_count; i++) {
    const vs_native_site *native = &draft->native_sites[i];
    vs_symbolize(&draft->arena, native->module_path, native->address, native->site);
  }
  if (atomic_exchange(&must_repeat_symbols, false)) sent.next = 0;
  if (draft->symbols->n_sites || draft->symbols->n_stack_ids) {
    vs_bytes frame = vs_codec_compress(&sent.arena, draft->symbols);
    VS_APPEND(&sent.arena, sent.frames, sent.count, vs_pb_binary(frame));
  }
  while (sent.next < sent.count && draft->batch->n_symbols < VS_REPEATED_SYMBOL_FRAMES)
    VS_PB_ADD(&draft->arena, draft->batch, symbols, sent.frames[sent.next++]);
}

void vs_encoder_run(vs_channel *channel) {
  for (bool ended = false; !ended;) {
    vs_draft *draft = take();
    attach_symbols(draft);
    draft->batch->sequence = ++channel->sequence;
    ended = draft->batch->status->ending != VS_PB(ENDING, UNSPECIFIED);
    vs_outbox_add(draft->batch, draft->flush);
    vs_arena_free(&draft->arena);
    free(draft);
  }
}
