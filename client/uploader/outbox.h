/* The batches that the aggregator has not yet stored, up to VS_OUTBOX_BYTES. Any thread may call.
 */
#ifndef VS_CLIENT_UPLOADER_OUTBOX_H
#define VS_CLIENT_UPLOADER_OUTBOX_H

#include "proto/wire.h"

/* Waits for room. One that reports the job's end is the last. */
void vs_outbox_add(vs_pb_batch *batch, uint64_t flush);

/* Between these two there is a stream to the aggregator. */
void vs_outbox_connect(void);
void vs_outbox_disconnect(void);

/* Waits for the first batch after `*sequence`, advances that, and returns a copy of the batch as a
 * packed Upstream. Empty once disconnected. */
vs_bytes vs_outbox_next(vs_arena *arena, uint64_t *sequence);

/* Forgets the batches up to this one. Returns the highest flush among them, or 0. */
uint64_t vs_outbox_acknowledge(uint64_t sequence);

/* For after the job's end. False if the aggregator is out of reach for too long, or too slow. */
bool vs_outbox_wait_until_delivered(void);

#endif
