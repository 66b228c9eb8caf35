/* Replays one track into all that the viewer shows of it. */
#ifndef VS_EXPORTERS_HTML_TIMELINE_H
#define VS_EXPORTERS_HTML_TIMELINE_H

#include <jansson.h>

#include "history/history.h"

typedef struct {
  uint64_t begin_event;
  uint64_t end_event;
  uint64_t overview_samples;
  size_t mark_limit;
  uint64_t detail_bytes;
  size_t first_page; /* Only these may have their data. */
  size_t end_page;
} vs_timeline_plan;

/* Leaves the finished replay for the caller to read and free. Every stack that the result names
 * becomes a key of `stacks`. */
json_t *vs_timeline_of(const vs_history *history, const vs_track *track,
                       const vs_timeline_plan *plan, vs_replay *replay, vs_map *stacks);

#endif
