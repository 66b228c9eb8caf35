/* A thread with its own connection to the store, which keeps disk, SQL and rendering off the loop.
 */
#ifndef VS_SERVER_WORKER_H
#define VS_SERVER_WORKER_H

#include <uv.h>

#include "base/tree.h"
#include "server/store/store.h"

typedef struct vs_task {
  STAILQ_ENTRY(vs_task) link;
  int (*run)(struct vs_task *task, vs_store *store); /* On the worker's thread, or NULL. */
  /* Then on the loop, where vs_last_error() has the text of a failure. */
  void (*done)(struct vs_task *task, int status);
  int status;
  char *error;
} vs_task;

STAILQ_HEAD(vs_task_list, vs_task);

typedef struct {
  vs_store store;
  pthread_t thread;
  uv_async_t finished_bell;
  size_t unfinished; /* The loop's. */

  pthread_mutex_t lock; /* Covers the rest. */
  pthread_cond_t changed;
  struct vs_task_list waiting;
  struct vs_task_list finished;
  bool must_end;
} vs_worker;

int vs_worker_start(vs_worker *worker, uv_loop_t *loop, const char *data_folder);

/* Tasks run one at a time, in order. */
void vs_worker_submit(vs_worker *worker, vs_task *task);

/* Only when nothing is unfinished. */
void vs_worker_stop(vs_worker *worker);

#endif
