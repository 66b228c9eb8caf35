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
  struct vs_chunk_facts *chunk_facts;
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
} vs_stored_process;

typedef struct {
  vs_stored_process *items; /* By job, rank, host and pid. */
  size_t count;
} vs_selection;

int vs_store_select(vs_store *store, const vs_pb_selector *selector, vs_arena *arena,
                    vs_selection *selection);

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

/* Checkpoints the track that most needs it, deletes what its window has left behind, and removes
 * blobs that have long been unused. Returns 1 if there may be more to do. */
int vs_store_upkeep(vs_store *store);

#endif
