/* What each stack holds in one history and in another, over all their GPUs. */
#ifndef VS_HISTORY_DIFF_H
#define VS_HISTORY_DIFF_H

#include "history/history.h"

typedef struct {
  const vs_symbols *symbols; /* Of either history. Stacks are matched by their frames. */
  uint32_t stack;
  vs_holding held[2];
} vs_change;

typedef struct {
  vs_change *changes; /* The stacks that differ, by the size of the difference. */
  size_t count;
  vs_change total;
  const char *warning; /* May be NULL. */
} vs_diff;

/* At the end of each, or at each GPU's peak. */
vs_diff vs_diff_of(vs_arena *arena, const vs_history histories[2], bool at_peak);

static inline int64_t vs_change_bytes(const vs_change *change) {
  return (int64_t)(change->held[1].bytes - change->held[0].bytes);
}

#endif
