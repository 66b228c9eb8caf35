#include "server/fleet.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/limits.h"

struct vs_fleet {
  RB_HEAD(vs_members, vs_member) members;
};

static int compare_members(const vs_member *a, const vs_member *b) {
  return strcmp(a->process->process_id, b->process->process_id);
}

VS_TREE_FUNCTIONS(vs_members, vs_member, node, compare_members)

vs_fleet *vs_fleet_new(void) {
  return vs_alloc(1, sizeof(vs_fleet));
}

vs_member *vs_fleet_enter(vs_fleet *fleet, const vs_pb_process *process) {
  vs_member *member =
      RB_FIND(vs_members, &fleet->members, &(vs_member){.process = (vs_pb_process *)process});
  if (member) return member;
  member = vs_alloc(1, sizeof *member);
  member->process = vs_pb_clone(&member->identity_arena, process);
  member->status = VS_PB_NEW(&member->status_arena, status);
  RB_INSERT(vs_members, &fleet->members, member);
  return member;
}

void vs_fleet_set_status(vs_member *member, const vs_pb_status *status) {
  vs_arena_free(&member->status_arena);
  member->status = vs_pb_clone(&member->status_arena, status);
}

vs_member *vs_fleet_next(vs_fleet *fleet, vs_member *member) {
  return member ? RB_NEXT(vs_members, &fleet->members, member)
                : RB_MIN(vs_members, &fleet->members);
}

static void extend_trend(vs_member *member) {
  uint64_t *trend = member->trend;
  if (member->trend_count == VS_TREND_SAMPLES)
    memmove(trend, trend + 1, --member->trend_count * sizeof *trend);
  uint64_t sum = 0;
  for (size_t i = 0; member->stream && i < member->status->n_counters; i++)
    sum += member->status->counters[i]->allocated_bytes;
  trend[member->trend_count++] = sum;
}

void vs_fleet_tick(vs_fleet *fleet) {
  int64_t before_ms = vs_now_ms() - (int64_t)VS_ENDED_SERIES_MS;
  vs_member *member;
  vs_member *next;
  RB_FOREACH_SAFE (member, vs_members, &fleet->members, next) {
    extend_trend(member);
    if (member->stream || member->left_ms > before_ms) continue;
    RB_REMOVE(vs_members, &fleet->members, member);
    vs_arena_free(&member->identity_arena);
    vs_arena_free(&member->status_arena);
    free(member);
  }
}
