/* Messages from all streams wait in one queue, and are stored in groups: one blob and one
 * transaction for each, one group at a time. Nothing that a message says takes effect, its
 * acknowledgement and its replies included, until its group is durable.
 *
 * An acknowledgement covers all earlier batches. So once one message of a stream has failed, none
 * of its later ones is stored. */
#include "server/ingest.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/id.h"
#include "server/analyst/analyst.h"
#include "server/control.h"
#include "server/fleet.h"
#include "server/rules.h"

typedef struct vs_ingest_stream {
  vs_rpc_handler handler;
  LIST_ENTRY(vs_ingest_stream) link;
  vs_ingest *ingest;
  vs_rpc_call *call; /* NULL once ended. The stream lasts until its backlog is gone. */
  vs_member *member; /* From the stored hello to the end. */
  int64_t id;
  int64_t process;
  size_t backlog_messages;
  size_t backlog_bytes;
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
  vs_entry entry;
  const char *refusal;
} message;

STAILQ_HEAD(message_list, message);

struct vs_ingest {
  vs_server *server;
  LIST_HEAD(, vs_ingest_stream) streams;
  struct message_list waiting;
  struct message_list group; /* The writer's, while the task runs. */
  vs_task task;
  uv_timer_t timer;
  bool is_writing;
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
  member->left_us = vs_wall_us();
  vs_control_abandon(member);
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
  if (!at->call && at->backlog_messages == 0) {
    LIST_REMOVE(at, link);
    free(at);
  } else if (at->member && !at->said_all && !at->ingest->server->stopping &&
             at->backlog_bytes < VS_STREAM_BACKLOG_BYTES &&
             at->backlog_messages < VS_STREAM_BACKLOG_BATCHES) {
    vs_rpc_read(at->call);
  }
}

/* ---- Receiving ---- */

static int parse(stream *from, const vs_bytes *bytes, message *parsed) {
  const vs_pb_upstream *upstream = VS_PB_UNPACK(&parsed->arena, upstream, *bytes);
  if (!upstream) return VS_ERR_INVALID;
  if ((int)upstream->message_case !=
      (from->said_hello ? VS_PB_CASE(UPSTREAM, BATCH) : VS_PB_CASE(UPSTREAM, HELLO)))
    return vs_fail(VS_ERR_INVALID, "a stream is one hello, and then batches");
  parsed->entry = from->said_hello ? (vs_entry){.batch = upstream->batch, .process = from->process}
                                   : (vs_entry){.hello = upstream->hello, .stream = from->id};
  from->said_hello = true;
  return VS_OK;
}

static void free_message(message *freed) {
  vs_arena_free(&freed->arena);
  free(freed);
}

static void receive(stream *from, const vs_bytes *bytes) {
  message *received = vs_alloc(1, sizeof *received);
  if (parse(from, bytes, received) < 0) {
    free_message(received);
    from->ingest->server->health.refused_messages++;
    end(from, VS_ERR_INVALID, vs_last_error());
    return;
  }
  received->from = from;
  received->size_bytes = bytes->size;
  from->backlog_messages++;
  from->backlog_bytes += bytes->size;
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

static void admit(stream *from, const vs_entry *entry) {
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
  member->heard_ms = vs_now_ms();
  send_acknowledgement(from, entry->sequence);

  /* One that comes back has missed only the rules that were made while it was away. */
  vs_rules_apply(from->ingest->server, member, entry->sequence ? member->left_us : 0);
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
  for (size_t i = 0; i < batch->n_replies; i++) vs_control_deliver(from->member, batch->replies[i]);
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
    if (at->from && at->from->refused_early) at->refusal = "an earlier message was refused";
    if (!at->refusal && vs_store_check(&at->entry, &at->arena) < 0)
      at->refusal = vs_arena_text(&at->arena, vs_last_error());
    if (at->refusal && at->from) at->from->refused_early = true;
    if (!at->refusal) VS_APPEND(&arena, entries, count, &at->entry);
  }
  int status = vs_store_write(store, entries, count);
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

static void settle(vs_ingest *ingest, message *settled, const char *failure) {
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
  from->backlog_bytes -= settled->size_bytes;
  advance(from);
}

static void on_group_written(vs_task *task, int status) {
  vs_ingest *ingest = VS_CONTAINER(task, vs_ingest, task);
  if (status < 0 && !ingest->server->store_is_failing)
    vs_log("cannot store batches: %s", vs_last_error());
  ingest->server->store_is_failing = status < 0;
  vs_health *health = &ingest->server->health;
  health->commits++;
  health->commit_failures += status < 0;
  health->commit_us += (uint64_t)(vs_now_ns() - ingest->group_began_ns) / 1000;
  vs_arena arena = {0};
  const char *failure = status < 0 ? vs_arena_text(&arena, vs_last_error()) : NULL;
  for (message *at = STAILQ_FIRST(&ingest->group), *next; at; at = next) {
    next = STAILQ_NEXT(at, link);
    settle(ingest, at, failure);
    free_message(at);
  }
  vs_arena_free(&arena);
  vs_analyst_submit(ingest->server->analyst);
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
  ingest->group_began_ns = vs_now_ns();
  STAILQ_CONCAT(&ingest->group, &ingest->waiting);
  for (message *at = STAILQ_FIRST(&ingest->group); at; at = STAILQ_NEXT(at, link))
    if (at->from && at->from->failed) at->refusal = "the stream has failed";
  ingest->is_writing = true;
  ingest->next_group_ms = vs_now_ms() + VS_COMMIT_INTERVAL_MS;
  vs_worker_submit(&ingest->server->workers[VS_WORKER_WRITE], &ingest->task);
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

vs_rpc_handler *vs_ingest_accept(vs_ingest *ingest, vs_rpc_call *call) {
  stream *accepted = vs_alloc(1, sizeof *accepted);
  *accepted = (stream){{on_message, on_drained, on_cancelled}, .ingest = ingest, .call = call};
  accepted->id = (int64_t)vs_random();
  LIST_INSERT_HEAD(&ingest->streams, accepted, link);
  return &accepted->handler;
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
