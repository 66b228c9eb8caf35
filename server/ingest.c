/* Messages from all streams wait in one queue, and are stored in groups: one blob and one
 * transaction for each, one group at a time. Nothing that a message says takes effect, its
 * acknowledgement and its replies included, until its group is durable.
 *
 * An acknowledgement covers all earlier batches. So once one message of a stream has failed, none
 * of its later ones is stored.
 *
 * A stream is read only while little of it waits to be stored or analysed, so one that floods slows
 * itself and no other. */
#include "server/ingest.h"

#include <openssl/sha.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/id.h"
#include "server/analyst/analyst.h"
#include "server/fanout.h"
#include "server/fleet.h"
#include "server/rules.h"

typedef struct vs_ingest_stream {
  vs_rpc_handler handler;
  LIST_ENTRY(vs_ingest_stream) link;
  vs_ingest *ingest;
  vs_rpc_call *call; /* NULL once ended. The stream lasts until its backlog is gone. */
  vs_member *member; /* From the stored hello to the end. */
  vs_caller caller;
  int64_t id;
  int64_t process;
  size_t backlog_messages;
  size_t backlog_bytes;
  size_t unanalysed_bytes;
  uint64_t due_acknowledgement;
  bool is_sending;
  bool said_hello;
  bool said_all;
  bool is_cancelled;
  bool failed;        /* The loop's. */
  bool refused_early; /* The writer's: one of its messages failed the check. */
} stream;

typedef struct message {
  STAILQ_ENTRY(message) link;
  stream *from; /* NULL for the note that a stream has ended. */
  vs_arena arena;
  size_t size_bytes;
  size_t cost_bytes; /* With its frames expanded. */
  vs_entry entry;
  const char *refusal;
  bool is_checked;
} message;

STAILQ_HEAD(message_list, message);

struct vs_ingest {
  vs_server *server;
  LIST_HEAD(, vs_ingest_stream) streams;
  struct message_list waiting;
  struct message_list group; /* The writer's, while the task runs. */
  vs_task task;
  uv_timer_t timer;
  size_t stream_count;
  bool is_writing;
  bool must_probe; /* The store was failing, and a group with no blob proves nothing. */
  bool probe_failed;
  int64_t logged_ms;
  int64_t patient_until_ms;
  int64_t group_began_ns;
  int64_t next_group_ms;
};

static void schedule(vs_ingest *ingest);

static void enqueue(vs_ingest *ingest, message *queued) {
  STAILQ_INSERT_TAIL(&ingest->waiting, queued, link);
  schedule(ingest);
}

static void note_disconnection(vs_ingest *ingest, vs_entry ended) {
  message *note = vs_alloc(1, sizeof *note);
  note->entry = ended;
  enqueue(ingest, note);
}

static void leave_fleet(stream *from) {
  vs_member *member = from->member;
  from->member = NULL;
  member->stream = NULL;
  member->call = NULL;
  member->left_ms = vs_now_ms();
  vs_fanout_abandon(from->ingest->server, member->process->process_id);
}

static void end(stream *ended, int status, const char *text) {
  if (!ended->call) return;
  vs_rpc_finish(ended->call, status, text);
  ended->call = NULL;
  ended->failed = status < 0;
  if (!ended->member) return;
  note_disconnection(ended->ingest, (vs_entry){.process = ended->process, .stream = ended->id});
  leave_fleet(ended);
}

/* Does whatever a stream's state now calls for, and may free it. */
static void advance(stream *at) {
  if (at->backlog_messages == 0 && at->ingest->server->stopping)
    end(at, VS_ERR_UNAVAILABLE, "the aggregator is stopping");
  if (at->backlog_messages == 0 && (at->is_cancelled || (at->said_all && !at->due_acknowledgement)))
    end(at, VS_OK, NULL);
  if (!at->call && at->backlog_messages == 0 && at->unanalysed_bytes == 0) {
    at->ingest->stream_count--;
    LIST_REMOVE(at, link);
    free(at);
  } else if (at->member && !at->said_all && !at->ingest->server->stopping &&
             at->backlog_bytes < VS_STREAM_BACKLOG_BYTES &&
             at->unanalysed_bytes < VS_STREAM_UNANALYSED_BYTES &&
             at->backlog_messages < VS_STREAM_BACKLOG_BATCHES) {
    vs_rpc_read(at->call);
  }
}

/* ---- Receiving ---- */

static int parse_hello(stream *from, const vs_pb_upstream *upstream, message *parsed) {
  const vs_server *server = from->ingest->server;
  if ((server->tokens.path || server->tls.paths.client_ca) &&
      upstream->secret.len < VS_PROCESS_SECRET_BYTES)
    return vs_fail(VS_ERR_INVALID, "a hello needs a secret of at least %d bytes",
                   VS_PROCESS_SECRET_BYTES);
  uint8_t *owner = vs_arena_alloc(&parsed->arena, SHA256_DIGEST_LENGTH, 1);
  SHA256(upstream->secret.data, upstream->secret.len, owner);
  parsed->entry = (vs_entry){upstream->hello, {owner, SHA256_DIGEST_LENGTH}, .stream = from->id};
  from->said_hello = true;
  return VS_OK;
}

static int parse(stream *from, const vs_bytes *bytes, message *parsed) {
  /* Its token may have been taken away since the stream began. */
  from->caller = vs_tokens_find_again(&from->ingest->server->tokens, &from->caller);
  VS_TRY(vs_caller_require(&from->caller, VS_RIGHT_INGEST));
  const vs_pb_upstream *upstream = VS_PB_UNPACK(&parsed->arena, upstream, *bytes);
  if (!upstream) return VS_ERR_INVALID;
  if ((int)upstream->message_case !=
      (from->said_hello ? VS_PB_CASE(UPSTREAM, BATCH) : VS_PB_CASE(UPSTREAM, HELLO)))
    return vs_fail(VS_ERR_INVALID, "a stream is one hello, and then batches");
  parsed->size_bytes = bytes->size;
  parsed->cost_bytes = parsed->arena.total_bytes;
  if (!from->said_hello) return parse_hello(from, upstream, parsed);
  parsed->entry = (vs_entry){.batch = upstream->batch, .process = from->process};
  parsed->cost_bytes += vs_store_expanded_bytes(upstream->batch);
  return VS_OK;
}

static void free_message(message *freed) {
  vs_arena_free(&freed->arena);
  free(freed);
}

static void receive(stream *from, const vs_bytes *bytes) {
  message *received = vs_alloc(1, sizeof *received);
  int status = parse(from, bytes, received);
  if (status < 0) {
    free_message(received);
    from->ingest->server->health.refused_messages++;
    end(from, status, vs_last_error());
    return;
  }
  received->from = from;

  from->backlog_messages++;
  from->backlog_bytes += received->cost_bytes;
  enqueue(from->ingest, received);
}

static void on_message(vs_rpc_handler *handler, const vs_bytes *bytes) {
  stream *from = VS_CONTAINER(handler, stream, handler);
  if (bytes)
    receive(from, bytes);
  else
    from->said_all = true;
  advance(from);
}

/* ---- Acknowledging ---- */

static void send_acknowledgement(stream *to, uint64_t sequence) {
  vs_pb_acknowledgement acknowledgement = VRAMSCOPE__V1__ACKNOWLEDGEMENT__INIT;
  acknowledgement.sequence = sequence;
  vs_pb_downstream downstream = VRAMSCOPE__V1__DOWNSTREAM__INIT;
  downstream.message_case = VS_PB_CASE(DOWNSTREAM, ACKNOWLEDGEMENT);
  downstream.acknowledgement = &acknowledgement;
  vs_rpc_send(to->call, &downstream);
  to->is_sending = true;
  to->due_acknowledgement = 0;
}

/* Only the latest acknowledgement waits, so a client that never reads costs nothing. */
static void on_drained(vs_rpc_handler *handler) {
  stream *to = VS_CONTAINER(handler, stream, handler);
  to->is_sending = false;
  if (to->due_acknowledgement) send_acknowledgement(to, to->due_acknowledgement);
  advance(to);
}

static void on_cancelled(vs_rpc_handler *handler) {
  stream *from = VS_CONTAINER(handler, stream, handler);
  from->said_all = from->is_cancelled = true;
  advance(from);
}

void vs_ingest_let_go(vs_ingest *ingest, const char *process_id) {
  const vs_member *member = vs_fleet_find(ingest->server->fleet, process_id);
  stream *open = member ? member->stream : NULL;
  if (open) {
    end(open, VS_ERR_UNAVAILABLE, "this aggregator has let the process go");
    advance(open);
  }
  vs_fleet_forget(ingest->server->fleet, process_id);
}

static void admit(stream *from, const vs_entry *entry) {
  if (!entry->process) {
    from->ingest->server->health.denied_requests++;
    end(from, VS_ERR_DENIED, "this process_id belongs to another process");
    return;
  }
  vs_member *member = vs_fleet_enter(from->ingest->server->fleet, entry->hello);
  stream *older = member->stream;
  if (older) {
    leave_fleet(older);
    end(older, VS_ERR_UNAVAILABLE, "a newer stream of this process has replaced this one");
    advance(older);
  }
  from->process = entry->process;
  from->member = member;
  member->stream = from;
  member->call = from->call;
  member->stream_id = from->id;
  member->joined_us = vs_wall_us();
  member->heard_ms = vs_now_ms();
  send_acknowledgement(from, entry->sequence);

  /* One that comes back has missed only the rules that were made while it was away. */
  vs_rules_apply(from->ingest->server, member, entry->sequence ? entry->seen_us : 0);
}

static void take_effect(stream *from, const vs_entry *entry) {
  if (entry->hello) {
    admit(from, entry);
    return;
  }
  const vs_pb_batch *batch = entry->batch;
  from->member->heard_ms = vs_now_ms();
  if (batch->sequence > from->member->sequence) {
    from->member->sequence = batch->sequence;
    vs_fleet_set_status(from->member, batch->status);
  }
  for (size_t i = 0; i < batch->n_replies; i++)
    vs_fanout_deliver(from->ingest->server, from->member->process->process_id, batch->replies[i]);
  from->due_acknowledgement = from->member->sequence;
  if (!from->is_sending) send_acknowledgement(from, from->due_acknowledgement);
}

/* ---- Groups ---- */

static int write_group(vs_task *task, vs_store *store) {
  vs_ingest *ingest = VS_CONTAINER(task, vs_ingest, task);
  vs_arena arena = {0};
  vs_entry **entries = NULL;
  size_t count = 0;
  for (message *at = STAILQ_FIRST(&ingest->group); at; at = STAILQ_NEXT(at, link)) {
    if (!at->is_checked && at->from && at->from->refused_early)
      at->refusal = "an earlier message was refused";
    if (!at->is_checked && !at->refusal && vs_store_check(&at->entry, &at->arena) < 0)
      at->refusal = vs_arena_text(&at->arena, vs_last_error());
    at->is_checked = true;
    if (at->refusal && at->from) at->from->refused_early = true;
    if (!at->refusal) VS_APPEND(&arena, entries, count, &at->entry);
  }
  int status = vs_store_write(store, entries, count);
  ingest->probe_failed = status == VS_OK && ingest->must_probe && vs_blobs_probe(store->blobs) < 0;
  vs_arena_free(&arena);
  return status;
}

static void account_for(vs_server *server, const message *stored) {
  const vs_entry *entry = &stored->entry;
  if (!entry->hello) vs_analyst_note(server->analyst, entry->process, entry->batch);
  if (!entry->batch) return;
  server->health.batches++;
  server->health.received_bytes += stored->size_bytes;
  server->health.events += entry->events;
}

/* What a group's streams have given the analyst. It follows that work through the analyst's queue.
 */
typedef struct {
  vs_task task;
  vs_arena arena;
  struct debt {
    stream *of;
    size_t bytes;
  } * debts;
  size_t count;
} receipt;

static void on_analysed(vs_task *task, int status) {
  receipt *self = VS_CONTAINER(task, receipt, task);
  for (size_t i = 0; i < self->count; i++) {
    self->debts[i].of->unanalysed_bytes -= self->debts[i].bytes;
    advance(self->debts[i].of);
  }
  vs_arena_free(&self->arena);
  free(self);
}

static void settle(vs_ingest *ingest, message *settled, const char *failure, receipt *owed) {
  stream *from = settled->from;
  ingest->server->health.refused_messages += settled->refusal != NULL;
  if (!settled->refusal && !failure) account_for(ingest->server, settled);
  if (!from) {
    if (failure && !ingest->server->stopping) note_disconnection(ingest, settled->entry);
    return;
  }
  if (settled->refusal)
    end(from, VS_ERR_INVALID, settled->refusal);
  else if (failure)
    end(from, VS_ERR_UNAVAILABLE, failure);
  else if (from->call)
    take_effect(from, &settled->entry);
  from->backlog_messages--;
  from->backlog_bytes -= settled->cost_bytes;
  from->unanalysed_bytes += settled->cost_bytes;
  VS_APPEND(&owed->arena, owed->debts, owed->count, (struct debt){from, settled->cost_bytes});
  advance(from);
}

static void submit_group(uv_timer_t *timer) {
  vs_ingest *ingest = VS_CONTAINER(timer, vs_ingest, timer);
  ingest->group_began_ns = vs_now_ns();
  ingest->must_probe = ingest->server->store_is_failing;
  vs_worker_submit(&ingest->server->workers[VS_WORKER_WRITE], &ingest->task);
}

static void on_group_written(vs_task *task, int status) {
  vs_ingest *ingest = VS_CONTAINER(task, vs_ingest, task);
  vs_server *server = ingest->server;
  vs_server_log_failure(status, "cannot store batches", &ingest->logged_ms);
  server->store_is_failing = status < 0 || ingest->probe_failed;
  server->health.commits++;
  server->health.commit_failures += status < 0;
  server->health.commit_us += (uint64_t)(vs_now_ns() - ingest->group_began_ns) / 1000;
  /* Through a short outage the streams stay, and commands go on reaching their processes. */
  if (status == VS_ERR_UNAVAILABLE && !server->stopping && vs_now_ms() < ingest->patient_until_ms) {
    uv_timer_start(&ingest->timer, submit_group, VS_STORE_RETRY_MS, 0);
    return;
  }

  receipt *owed = vs_alloc(1, sizeof *owed);
  owed->task.done = on_analysed;
  const char *failure = status < 0 ? vs_arena_text(&owed->arena, vs_last_error()) : NULL;
  for (message *at = STAILQ_FIRST(&ingest->group), *next; at; at = next) {
    next = STAILQ_NEXT(at, link);
    settle(ingest, at, failure, owed);
    free_message(at);
  }
  vs_analyst_submit(server->analyst);
  vs_worker_submit(&server->workers[VS_WORKER_ANALYZE], &owed->task);
  STAILQ_INIT(&ingest->group);
  ingest->is_writing = false;
  schedule(ingest);
}

static void begin_group(uv_timer_t *timer) {
  vs_ingest *ingest = VS_CONTAINER(timer, vs_ingest, timer);
  /* Uploaders wait, sooner than have the analyst fall behind without bound. */
  if (ingest->server->workers[VS_WORKER_ANALYZE].unfinished >= VS_MAX_QUEUED_TASKS) {
    uv_timer_start(timer, begin_group, VS_COMMIT_INTERVAL_MS, 0);
    return;
  }
  size_t size_bytes = 0;
  for (message *at; size_bytes < VS_GROUP_BYTES && (at = STAILQ_FIRST(&ingest->waiting));
       size_bytes += at->size_bytes) {
    STAILQ_REMOVE_HEAD(&ingest->waiting, link);
    STAILQ_INSERT_TAIL(&ingest->group, at, link);
    if (at->from && at->from->failed) at->refusal = "the stream has failed";
  }
  ingest->is_writing = true;
  ingest->next_group_ms = vs_now_ms() + VS_COMMIT_INTERVAL_MS;
  ingest->patient_until_ms = vs_now_ms() + VS_STORE_PATIENCE_MS;
  submit_group(timer);
}

static void schedule(vs_ingest *ingest) {
  if (ingest->is_writing || STAILQ_EMPTY(&ingest->waiting) ||
      uv_is_active((uv_handle_t *)&ingest->timer))
    return;
  int64_t wait_ms = ingest->next_group_ms - vs_now_ms();
  uv_timer_start(&ingest->timer, begin_group, (uint64_t)VS_MAX(wait_ms, 0), 0);
}

/* ---- The interface ---- */

vs_ingest *vs_ingest_new(vs_server *server) {
  vs_ingest *ingest = vs_alloc(1, sizeof *ingest);
  ingest->server = server;
  ingest->task = (vs_task){.run = write_group, .done = on_group_written};
  STAILQ_INIT(&ingest->waiting);
  STAILQ_INIT(&ingest->group);
  uv_timer_init(&server->loop, &ingest->timer);
  return ingest;
}

int vs_ingest_accept(vs_ingest *ingest, vs_rpc_call *call, const vs_caller *caller,
                     vs_rpc_handler **handler) {
  int status = vs_caller_require(caller, VS_RIGHT_INGEST);
  ingest->server->health.denied_requests += status < 0;
  VS_TRY(status);
  if (ingest->stream_count >= ingest->server->max_processes)
    return vs_fail(VS_ERR_OVER_LIMIT,
                   "the aggregator has %zu processes already, which is its --max-processes",
                   ingest->stream_count);
  stream *accepted = vs_alloc(1, sizeof *accepted);
  *accepted = (stream){{on_message, on_drained, on_cancelled},
                       .ingest = ingest,
                       .call = call,
                       .caller = *caller,
                       (int64_t)vs_random()};
  LIST_INSERT_HEAD(&ingest->streams, accepted, link);
  ingest->stream_count++;
  *handler = &accepted->handler;
  return VS_OK;
}

void vs_ingest_probe(vs_ingest *ingest) {
  if (ingest->server->store_is_failing && !ingest->is_writing &&
      !uv_is_active((uv_handle_t *)&ingest->timer))
    begin_group(&ingest->timer);
}

void vs_ingest_stop(vs_ingest *ingest) {
  for (stream *at = LIST_FIRST(&ingest->streams), *next; at; at = next) {
    next = LIST_NEXT(at, link);
    advance(at);
  }
}

bool vs_ingest_is_idle(const vs_ingest *ingest) {
  return !ingest->is_writing && STAILQ_EMPTY(&ingest->waiting);
}
