#include "rpc/server.h"

#include <grpc/support/alloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/limits.h"
#include "base/text.h"
#include "rpc/common.h"

/* An operation in flight: gRPC's tag for it. */
typedef struct operation {
  STAILQ_ENTRY(operation) link;
  void (*on_done)(struct operation *operation);
  vs_rpc_call *call; /* NULL for the server's shutdown. */
  bool active;
  bool succeeded;
} operation;

typedef struct outgoing {
  STAILQ_ENTRY(outgoing) link;
  grpc_byte_buffer *buffer;
} outgoing;

struct vs_rpc_call {
  vs_rpc_server *server;
  vs_rpc_handler *handler; /* NULL once finished. */
  grpc_call *call;
  grpc_call_details details;
  grpc_metadata_array headers;
  operation accepting, reading, writing, closing;
  grpc_byte_buffer *incoming;
  STAILQ_HEAD(, outgoing) queue; /* Its head is being written. */
  grpc_status_code code;
  grpc_slice text;
  int cancelled;
  bool sent_headers;
  bool sent_status;
};

STAILQ_HEAD(operation_list, operation);

struct vs_rpc_server {
  vs_rpc_host host;
  grpc_server *server;
  grpc_completion_queue *queue;
  pthread_t thread;
  operation shutting_down;
  size_t call_count;
  bool stopping;

  pthread_mutex_t lock; /* Covers the list. */
  struct operation_list completed;
};

static void *collect(void *argument) {
  vs_rpc_server *server = argument;
  for (;;) {
    grpc_event event =
        grpc_completion_queue_next(server->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    if (event.type == GRPC_QUEUE_SHUTDOWN) return NULL;
    operation *done = event.tag;
    pthread_mutex_lock(&server->lock);
    done->succeeded = event.success;
    STAILQ_INSERT_TAIL(&server->completed, done, link);
    pthread_mutex_unlock(&server->lock);
    server->host.wake(server->host.context);
  }
}

/* gRPC orders what we wrote to a tag before the collector's use of it, but ThreadSanitizer cannot
 * see inside gRPC. This lock it can see. */
static void hand_over(operation *tag, vs_rpc_server *server) {
  pthread_mutex_lock(&server->lock);
  tag->active = true;
  pthread_mutex_unlock(&server->lock);
}

static void start(operation *tag, const grpc_op *steps, size_t count) {
  hand_over(tag, tag->call->server);
  /* It fails only for a misuse of the API. */
  if (grpc_call_start_batch(tag->call->call, steps, count, tag, NULL) != GRPC_CALL_OK) abort();
}

static void drop_oldest_message(vs_rpc_call *call) {
  outgoing *oldest = STAILQ_FIRST(&call->queue);
  STAILQ_REMOVE_HEAD(&call->queue, link);
  grpc_byte_buffer_destroy(oldest->buffer);
  free(oldest);
}

/* Starts the next write: a message, or after the last one of a finished call, the status. */
static void write_next(vs_rpc_call *call) {
  if (call->writing.active || call->sent_status) return;
  grpc_op steps[] = {{GRPC_OP_SEND_MESSAGE}, {GRPC_OP_SEND_INITIAL_METADATA}};
  if (!STAILQ_EMPTY(&call->queue)) {
    steps[0].data.send_message.send_message = STAILQ_FIRST(&call->queue)->buffer;
  } else if (!call->handler) {
    steps[0] = (grpc_op){
        GRPC_OP_SEND_STATUS_FROM_SERVER,
        .data.send_status_from_server = {.status = call->code, .status_details = &call->text}};
    call->sent_status = true;
  } else {
    return;
  }
  start(&call->writing, steps, call->sent_headers ? 1 : 2);
  call->sent_headers = true;
}

static void on_written(operation *done) {
  vs_rpc_call *call = done->call;
  if (call->sent_status) return;
  drop_oldest_message(call);
  while (!done->succeeded && !STAILQ_EMPTY(&call->queue)) drop_oldest_message(call);
  if (!done->succeeded) grpc_call_cancel(call->call, NULL);
  bool drained = done->succeeded && STAILQ_EMPTY(&call->queue);
  if (drained && call->handler && call->handler->on_drained)
    call->handler->on_drained(call->handler);
  write_next(call);
}

static void on_read(operation *done) {
  vs_rpc_call *call = done->call;
  vs_arena arena = {0};
  bool ended = !call->incoming;
  vs_bytes message = ended ? (vs_bytes){0} : vs_rpc_take_bytes(&arena, call->incoming);
  call->incoming = NULL;
  if (call->handler) call->handler->on_message(call->handler, ended ? NULL : &message);
  vs_arena_free(&arena);
}

static void on_closed(operation *done) {
  vs_rpc_handler *handler = done->call->handler;
  if (handler && handler->on_cancelled) handler->on_cancelled(handler);
}

static void accept_next(vs_rpc_server *server);

static void on_accepted(operation *done) {
  vs_rpc_call *call = done->call;
  vs_rpc_server *server = call->server;
  if (!done->succeeded) return;
  accept_next(server);
  start(&call->closing,
        &(grpc_op){GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&call->cancelled}},
        1);
  vs_arena arena = {0};
  const char *method = vs_rpc_text_of_slice(&arena, call->details.method);
  call->handler = server->host.on_call(server->host.context, call, method);
  if (call->handler)
    vs_rpc_read(call);
  else
    vs_rpc_finish(
        call, VS_ERR_UNSUPPORTED,
        vs_arena_format(&arena, "this aggregator (" VS_VERSION ") has no method %.200s", method));
  vs_arena_free(&arena);
}

static void accept_next(vs_rpc_server *server) {
  if (server->stopping) return;
  vs_rpc_call *call = vs_alloc(1, sizeof *call);
  call->server = server;
  call->accepting = (operation){.on_done = on_accepted, .call = call};
  call->reading = (operation){.on_done = on_read, .call = call};
  call->writing = (operation){.on_done = on_written, .call = call};
  call->closing = (operation){.on_done = on_closed, .call = call};
  call->text = grpc_empty_slice();
  STAILQ_INIT(&call->queue);
  grpc_call_details_init(&call->details);
  server->call_count++;
  hand_over(&call->accepting, server);
  grpc_server_request_call(server->server, &call->call, &call->details, &call->headers,
                           server->queue, server->queue, &call->accepting);
}

static void free_if_done(vs_rpc_call *call) {
  if (call->handler || call->reading.active || call->writing.active || call->closing.active) return;
  if (call->call) grpc_call_unref(call->call);
  grpc_call_details_destroy(&call->details);
  grpc_metadata_array_destroy(&call->headers);
  grpc_slice_unref(call->text);
  call->server->call_count--;
  free(call);
}

void vs_rpc_server_dispatch(vs_rpc_server *server) {
  struct operation_list ready = STAILQ_HEAD_INITIALIZER(ready);
  pthread_mutex_lock(&server->lock);
  STAILQ_CONCAT(&ready, &server->completed);
  pthread_mutex_unlock(&server->lock);
  if (STAILQ_EMPTY(&ready)) return;
  for (operation *done = STAILQ_FIRST(&ready), *next; done; done = next) {
    next = STAILQ_NEXT(done, link);
    done->active = false;
    if (!done->call) continue;
    done->on_done(done);
    free_if_done(done->call);
  }
  if (server->stopping && !server->shutting_down.active && server->call_count == 0)
    server->host.on_stopped(server->host.context);
}

const char *vs_rpc_peer(vs_rpc_call *call, vs_arena *arena) {
  char *peer = grpc_call_get_peer(call->call);
  const char *address =
      vs_arena_text(arena, peer + (vs_text_starts_with(peer, "ipv") ? strlen("ipv4:") : 0));
  gpr_free(peer);
  return address;
}

void vs_rpc_read(vs_rpc_call *call) {
  if (call->reading.active) return;
  start(&call->reading, &(grpc_op){GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->incoming}},
        1);
}

void vs_rpc_send(vs_rpc_call *call, const void *message) {
  outgoing *queued = vs_alloc(1, sizeof *queued);
  queued->buffer = vs_rpc_buffer_of_message(message);
  STAILQ_INSERT_TAIL(&call->queue, queued, link);
  write_next(call);
}

void vs_rpc_finish(vs_rpc_call *call, int status, const char *text) {
  call->handler = NULL;
  call->code = vs_rpc_code_of_status(status);
  if (status < 0) call->text = grpc_slice_from_copied_string(text);
  write_next(call);
}

int vs_rpc_server_start(const char *address, vs_rpc_host host, vs_rpc_server **started) {
  vs_rpc_init();
  grpc_arg settings[] = {
      /* Otherwise a second server would silently take half of the first one's connections. */
      VS_RPC_NUMBER(GRPC_ARG_ALLOW_REUSEPORT, 0),
      VS_RPC_NUMBER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, VS_MAX_MESSAGE_BYTES),
      VS_RPC_NUMBER(GRPC_ARG_KEEPALIVE_TIME_MS, VS_RPC_KEEPALIVE_MS),
      VS_RPC_NUMBER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, VS_RPC_KEEPALIVE_MS),
      VS_RPC_NUMBER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
      VS_RPC_NUMBER(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, VS_RPC_KEEPALIVE_MS / 3),
  };
  grpc_server *listener =
      grpc_server_create(&(grpc_channel_args){VS_COUNT(settings), settings}, NULL);
  grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
  int port = grpc_server_add_http2_port(listener, address, credentials);
  grpc_server_credentials_release(credentials);
  if (port <= 0) {
    grpc_server_destroy(listener);
    return vs_fail(VS_ERR_IO,
                   "cannot listen for gRPC on %s: it is in use, or is not an address of this "
                   "machine. Choose another with --grpc",
                   address);
  }
  vs_rpc_server *server = *started = vs_alloc(1, sizeof *server);
  server->host = host;
  server->server = listener;
  server->queue = grpc_completion_queue_create_for_next(NULL);
  pthread_mutex_init(&server->lock, NULL);
  STAILQ_INIT(&server->completed);
  grpc_server_register_completion_queue(listener, server->queue, NULL);
  grpc_server_start(listener);
  accept_next(server);
  vs_need_memory(pthread_create(&server->thread, NULL, collect, server) == 0);
  return port;
}

void vs_rpc_server_stop(vs_rpc_server *server) {
  server->stopping = true;
  hand_over(&server->shutting_down, server);
  grpc_server_shutdown_and_notify(server->server, server->queue, &server->shutting_down);
}

void vs_rpc_server_cancel_calls(vs_rpc_server *server) {
  grpc_server_cancel_all_calls(server->server);
}

void vs_rpc_server_free(vs_rpc_server *server) {
  grpc_server_destroy(server->server);
  grpc_completion_queue_shutdown(server->queue);
  pthread_join(server->thread, NULL);
  grpc_completion_queue_destroy(server->queue);
  free(server);
}
