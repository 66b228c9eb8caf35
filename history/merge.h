/* Joins consecutive chunks of a track into one, which replays to the same result. */
#ifndef VS_HISTORY_MERGE_H
#define VS_HISTORY_MERGE_H

#include "history/events.h"

/* All zeros is an empty one. */
typedef struct {
  vs_arena arena;
  vs_event_writer writer;
  vs_pb_chunk *chunk;
} vs_merger;

/* False, having done nothing, if the frame is damaged, does not follow on, or would not fit. */
bool vs_merger_add(vs_merger *merger, vs_bytes frame);

/* Compresses what was added, and empties the merger. */
vs_bytes vs_merger_seal(vs_merger *merger, vs_arena *arena);

void vs_merger_free(vs_merger *merger);

#endif
