/* Growth in one GPU's counters, which every process sends whether it records or not. The clock is
 * the time in milliseconds. */
#ifndef VS_HISTORY_ANALYSIS_DRIFT_H
#define VS_HISTORY_ANALYSIS_DRIFT_H

#include "history/analysis/findings.h"

enum { VS_DRIFT_LIVE, VS_DRIFT_UNUSED, VS_DRIFT_LIVE_PEAK, VS_DRIFT_EXTERNAL, VS_DRIFT_FLOORS };

/* All zeros is the beginning. */
typedef struct {
  struct {
    vs_instant begin;
    vs_instant latest;
    uint64_t allocations;
    /* A reading counts only once the job has allocated after it, so its clean-up is never seen. */
    vs_instant held_at;
    uint64_t held[VS_DRIFT_EXTERNAL];
  } is;
  vs_floor floors[VS_DRIFT_FLOORS];
} vs_drift;

void vs_drift_add(vs_drift *drift, const vs_pb_counters *counters, int64_t time_us);

/* NULL if there is none. The kind is any but a sawtooth. */
vs_pb_finding *vs_drift_judge(vs_arena *arena, const vs_drift *drift, const vs_terms *terms,
                              Vramscope__V1__Kind kind);

void vs_drift_save(const vs_drift *drift, vs_arena *arena, vs_pb_growth *saved);
bool vs_drift_restore(vs_drift *drift, vs_words *words);
void vs_drift_free(vs_drift *drift);

#endif
