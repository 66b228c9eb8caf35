/* A whole timeline in a bounded size. Moments are put into buckets, and each bucket is represented
 * by its highest moment, so every peak is exact. What each stack holds is given at those moments.
 */
#ifndef VS_EXPORTERS_HTML_OVERVIEW_H
#define VS_EXPORTERS_HTML_OVERVIEW_H

#include "exporters/html/packer.h"
#include "history/model.h"

/* The state after so many steps. A step is an event, or a layout that changes anything. */
typedef struct {
  uint64_t number;
  uint64_t time_us; /* Since moment 0. */
  vs_totals totals;
} vs_moment;

typedef struct vs_overview vs_overview;

/* A bucket has at most so many moments, and ends once it has lasted this long. */
vs_overview *vs_overview_new(uint64_t bucket_moments, uint64_t bucket_us);

/* A block is born or dies on the way to the next moment. */
void vs_overview_change(vs_overview *overview, const vs_model_block *block, bool born);
void vs_overview_add(vs_overview *overview, const vs_moment *moment);

/* Frees it. */
json_t *vs_overview_finish(vs_overview *overview);

#endif
