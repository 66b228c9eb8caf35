/* Explains one out-of-memory event. */
#ifndef VS_HISTORY_ANALYSIS_POSTMORTEM_H
#define VS_HISTORY_ANALYSIS_POSTMORTEM_H

#include "history/model.h"
#include "history/symbols.h"

/* The model is the allocator at that moment. With NULL, the event's counters stand in for it. The
 * caller sets the process. */
vs_pb_oom *vs_postmortem_explain(vs_arena *arena, const vs_pb_oom_event *event, vs_model *model,
                                 const vs_symbols *symbols);

#endif
