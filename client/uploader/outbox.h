/* The batches that the aggregator has not yet stored: in memory at first, and in the spool once
 * they have waited. Any thread may call.
 */
#ifndef VS_CLIENT_UPLOADER_OUTBOX_H
#define VS_CLIENT_UPLOADER_OUTBOX_H

#include "client/channel/channel.h"
#include "proto/wire.h"

/* First. It takes over any spool that an earlier uploader of this process left. The hello must
 * last. */
void vs_outbox_prepare(const char *process_id, vs_bytes hello);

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

/* Forgets the first batch, which the aggregator will never take. Its events become a gap. */
void vs_outbox_skip(void);

/* For after the job's end. What is not delivered soon is spooled. */
vs_delivery vs_outbox_finish(void);

#endif
