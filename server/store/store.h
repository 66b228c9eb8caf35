/* Durable histories: a catalog and blobs in one data folder. Each thread opens its own vs_store. */
#ifndef VS_SERVER_STORE_STORE_H
#define VS_SERVER_STORE_STORE_H

#include "base/file.h"
#include "history/history.h"
#include "server/store/catalog.h"

typedef struct {
  vs_catalog *catalog;
  char folder[PATH_MAX];
  char blobs[PATH_MAX];
} vs_store;

/* Makes the folder if need be, and keeps other aggregators out of it until this process ends. */
int vs_store_claim(const char *folder);
int vs_store_open(vs_store *store, const char *folder);
void vs_store_close(vs_store *store);

/* ---- write.c ---- */

/* A hello, a batch, or with neither, the end of a stream. */
typedef struct {
  const vs_pb_process *hello;
  const vs_pb_batch *batch;
  int64_t stream;    /* Not 0. The end of a stream counts only if its hello was the latest. */
  int64_t process;   /* The catalog's key. A hello sets it. */
  uint64_t sequence; /* A hello sets it to that of the latest stored batch. */
  struct vs_chunk_facts *chunk_facts; /* The check sets these two. */
  uint64_t events;
} vs_entry;

/* Refuses what is malformed. Every entry passes through this before it is written. */
int vs_store_check(vs_entry *entry, vs_arena *arena);

/* Writes all or none, in one blob and one transaction. */
int vs_store_write(vs_store *store, vs_entry **entries, size_t count);

/* ---- select.c ---- */

typedef struct {
  int64_t key;
  vs_pb_process *process;
  vs_pb_status *status;
  vs_pb_liveness liveness;
  uint64_t sequence;
} vs_stored_process;

typedef struct {
  vs_stored_process *items; /* By job, rank, host and pid. */
  size_t count;
} vs_selection;

int vs_store_select(vs_store *store, const vs_pb_selector *selector, vs_arena *arena,
                    vs_selection *selection);

/* The latest runs of the jobs that have any finding. */
int vs_store_select_jobs_with_findings(vs_store *store, vs_arena *arena, vs_selection *selection);

int vs_store_get_process(vs_store *store, int64_t key, vs_arena *arena, vs_stored_process *process);

void vs_store_sort_by_run(vs_selection *selection);

vs_pb_liveness vs_store_liveness(const vs_pb_status *status, bool connected);

/* ---- read.c ---- */

/* The first event to read, unless it is one of these. */
#define VS_READ_TOTALS UINT64_MAX       /* From the latest checkpoint, and with no symbols. */
#define VS_READ_EVENTS (UINT64_MAX - 1) /* The whole window. */

/* Reads the selector's snapshot or recording, or else the latest recording, or else the latest
 * snapshot. Free the history even if this fails. */
int vs_store_read(vs_store *store, const vs_stored_process *process, const vs_pb_selector *selector,
                  uint64_t depth, vs_history *history);

int vs_store_list_holdings(vs_store *store, const vs_stored_process *process, vs_arena *arena,
                           vs_pb_holdings *holdings);

/* ---- upkeep.c ---- */

typedef struct {
  int64_t process;
  const char *track;
  uint32_t gpu;
  int64_t after_key; /* The last chunk that it covers. */
  uint64_t events;
  vs_bytes frame;
} vs_new_checkpoint;

/* Also deletes what the track's window has left behind. */
int vs_store_put_checkpoint(vs_store *store, const vs_new_checkpoint *checkpoint);

/* Removes blobs that have long been unused. */
int vs_store_upkeep(vs_store *store);

/* ---- verdicts.c ---- */

typedef struct {
  int64_t process;
  const vs_pb_findings *findings;
  const vs_pb_growth *drifts;
  uint64_t final_sequence; /* Unless 0, nothing up to this batch needs another look. */
} vs_verdict;

int vs_store_put_verdict(vs_store *store, const vs_verdict *verdict);

/* Gives NULL if there are none. */
int vs_store_read_drifts(vs_store *store, int64_t process, vs_arena *arena, vs_pb_growth **drifts);
int vs_store_list_unjudged(vs_store *store, vs_arena *arena, int64_t **processes, size_t *count);
int vs_store_list_unexplained(vs_store *store, int64_t process, vs_arena *arena,
                              vs_pb_oom_event ***events, size_t *count);

/* Stores the event, or its explanation if that is not NULL. */
int vs_store_put_oom(vs_store *store, int64_t process, const vs_pb_oom_event *event,
                     const vs_pb_oom *oom);

/* What these append points to the process's identity. */
int vs_store_add_findings(vs_store *store, const vs_stored_process *process, vs_arena *arena,
                          vs_pb_findings *findings);
int vs_store_add_ooms(vs_store *store, const vs_stored_process *process, vs_arena *arena,
                      vs_pb_ooms *ooms);

/* ---- orders.c ---- */

int vs_store_put_rule(vs_store *store, const vs_pb_rule *rule, vs_arena *arena);

/* With it go those that have lapsed. */
int vs_store_remove_rule(vs_store *store, const char *rule_id, int64_t now_us);
int vs_store_list_rules(vs_store *store, int64_t now_us, vs_arena *arena, vs_pb_rules *rules);

/* Takes a packed LoggedCommand, and forgets the oldest beyond VS_MAX_LOGGED_COMMANDS. */
int vs_store_log_command(vs_store *store, uint64_t command_id, vs_bytes command);
int vs_store_list_commands(vs_store *store, vs_arena *arena, vs_pb_command_log *log);

#endif
