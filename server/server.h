/* What the aggregator's parts share. The loop's thread owns it all. */
#ifndef VS_SERVER_SERVER_H
#define VS_SERVER_SERVER_H

#include "exporters/prometheus/metrics.h"
#include "server/worker.h"

/* A slow report holds up no counters, and neither holds up ingest. */
typedef enum {
  VS_WORKER_WRITE,
  VS_WORKER_LOOK_UP,
  VS_WORKER_REPLAY,
  VS_WORKER_ANALYZE,
  VS_WORKER_UPKEEP,
  VS_WORKER_COUNT
} vs_worker_role;

typedef struct {
  uv_loop_t loop;
  vs_worker workers[VS_WORKER_COUNT];
  struct vs_fleet *fleet;
  struct vs_ingest *ingest;
  struct vs_analyst *analyst;
  uint64_t min_age_ms; /* It never changes, so workers may read it. */
  bool auto_record;
  vs_arena rule_arena;
  vs_pb_rules *rules;
  vs_health health; /* Only its totals are kept up. */
  bool stopping;
  bool store_is_failing; /* The latest commit failed. */
} vs_server;

#endif
