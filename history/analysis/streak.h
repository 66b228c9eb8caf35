/* Whether a floor has a streak: a stretch over which it rose steadily, and which has not ended. */
#ifndef VS_HISTORY_ANALYSIS_STREAK_H
#define VS_HISTORY_ANALYSIS_STREAK_H

#include "history/analysis/floor.h"

/* How the floor is to be judged. */
typedef struct {
  vs_instant begin; /* Of the observation. */
  vs_instant end;
  uint64_t earliest_clock; /* For the streak's beginning. */
  uint64_t ceiling;        /* Rungs above it have been given up since the latest sample. */
  unsigned least_occasions;
  uint64_t now_us;     /* 0 if the observation has ended. */
  uint64_t least_us;   /* For the streak's length. */
  uint64_t min_age_us; /* How long the operator would wait to be sure. */
} vs_trial;

typedef struct {
  const vs_rung *first;
  const vs_rung *last;
  unsigned occasions; /* Rises that are well apart, up to 17. */
  double per_second;  /* Each is 0 if unknown. */
  double per_step;
} vs_streak;

/* Finds the longest. It points into the floor. */
bool vs_streak_find(const vs_floor *floor, const vs_trial *trial, vs_streak *streak);

/* When the floor's latest rest began: the wait for a rise that is going on, or one that has only
 * just ended, for its length. */
uint64_t vs_streak_rest_began(const vs_floor *floor);

static inline uint64_t vs_streak_growth(const vs_streak *streak) {
  return streak->last->level - streak->first->level;
}

#endif
