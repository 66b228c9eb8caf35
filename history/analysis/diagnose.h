/* Both analyses of a whole history at once, as for a snapshot file. */
#ifndef VS_HISTORY_ANALYSIS_DIAGNOSE_H
#define VS_HISTORY_ANALYSIS_DIAGNOSE_H

#include "history/history.h"

/* Appends to both lists. It reads the history and changes nothing in it. */
void vs_diagnose(vs_arena *arena, const vs_history *history, vs_pb_findings *findings,
                 vs_pb_ooms *ooms);

#endif
