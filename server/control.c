#include "server/control.h"

#include <stdlib.h>
#include <string.h>

#include "base/id.h"
#include "base/options.h"
#include "proto/selector.h"

typedef struct {
  vs_exchange *exchange;
  uint64_t id;
  uv_timer_t timer;
  struct vs_awaited *awaited;
  size_t count;
  size_t unanswered;
} command;

/* One process's part in one command. */
typedef struct vs_awaited {
  LIST_ENTRY(vs_awaited) link;
  command *of;
  vs_pb_command_result *result;
} awaited;

static void free_command(uv_handle_t *timer) {
  command *ended = VS_CONTAINER(timer, command, timer);
  free(ended->awaited);
  free(ended);
}

static void settle(awaited *part, vs_pb_answer *answer) {
  command *whole = part->of;
  LIST_REMOVE(part, link);
  part->result->answer = answer;
  if (--whole->unanswered > 0) return;
  uv_close((uv_handle_t *)&whole->timer, free_command);
  whole->exchange->reply(whole->exchange, VS_OK);
}

static void fail(awaited *part, const char *error) {
  vs_pb_answer *answer = VS_PB_NEW(&part->of->exchange->arena, answer);
  answer->error = (char *)error;
  settle(part, answer);
}

void vs_control_deliver(vs_member *member, const vs_pb_reply *reply) {
  awaited *part = LIST_FIRST(&member->awaited);
  while (part && part->of->id != reply->command_id) part = LIST_NEXT(part, link);
  if (part && reply->answer) settle(part, vs_pb_clone(&part->of->exchange->arena, reply->answer));
}

void vs_control_abandon(vs_member *member) {
  while (!LIST_EMPTY(&member->awaited))
    fail(LIST_FIRST(&member->awaited), "it ended or lost its connection before it answered");
}

static void on_timeout(uv_timer_t *timer) {
  command *late = VS_CONTAINER(timer, command, timer);
  /* The last failure ends the exchange, which holds the results. */
  for (size_t i = 0; late->unanswered > 0; i++)
    if (!late->awaited[i].result->answer)
      fail(&late->awaited[i], "it did not answer in time, and may still carry the command out");
}

static bool is_selected(const vs_member *member, const vs_pb_selector *selector) {
  const vs_pb_recording *open = member->status->recording;
  return member->call && !member->status->ending &&
         vs_selector_matches(selector, member->process) &&
         (!*selector->recording_id ||
          (open && strcmp(open->recording_id, selector->recording_id) == 0));
}

static int compare_members(const void *a, const void *b) {
  return vs_pb_process_compare((*(vs_member *const *)a)->process,
                               (*(vs_member *const *)b)->process);
}

static int select_members(vs_exchange *exchange, vs_member ***members, size_t *count) {
  const vs_pb_selector *selector = vs_exchange_selector(exchange);
  if (vs_selector_is_empty(selector) && !selector->all)
    return vs_fail(VS_ERR_INVALID,
                   "say which processes: by job, rank, host or label, or all of them");
  if (*selector->snapshot_id) return vs_fail(VS_ERR_INVALID, "a command cannot select by snapshot");
  for (vs_member *at = NULL; (at = vs_fleet_next(exchange->server->fleet, at));)
    if (is_selected(at, selector)) VS_APPEND(&exchange->arena, *members, *count, at);
  if (*count == 0)
    return vs_fail(VS_ERR_NOT_FOUND,
                   "no running process matches; `vramscope stats` lists them. A job "
                   "connects when it first uses CUDA");
  qsort(*members, *count, sizeof(vs_member *), compare_members);
  return VS_OK;
}

static int send_command(vs_exchange *exchange, vs_pb_command *message, uint32_t timeout_ms) {
  if (timeout_ms > VS_MAX_COMMAND_TIMEOUT_MS)
    return vs_fail(VS_ERR_INVALID, "the timeout must be at most an hour");
  vs_member **members = NULL;
  size_t count = 0;
  VS_TRY(select_members(exchange, &members, &count));
  vs_arena *arena = &exchange->arena;
  message->command_id = vs_random();
  message->timeout_ms = timeout_ms ? timeout_ms : VS_COMMAND_TIMEOUT_MS;
  vs_pb_downstream *downstream = VS_PB_NEW(arena, downstream);
  downstream->message_case = VS_PB_CASE(DOWNSTREAM, COMMAND);
  downstream->command = message;

  command *sent = vs_alloc(1, sizeof *sent);
  *sent = (command){exchange, message->command_id, .awaited = vs_alloc(count, sizeof(awaited)),
                    count, count};
  vs_pb_command_response *response = exchange->response = VS_PB_NEW(arena, command_response);
  for (size_t i = 0; i < count; i++) {
    awaited *part = &sent->awaited[i];
    *part = (awaited){.of = sent, .result = VS_PB_NEW(arena, command_result)};
    part->result->process = vs_pb_clone(arena, members[i]->process);
    VS_PB_ADD(arena, response, results, part->result);
    LIST_INSERT_HEAD(&members[i]->awaited, part, link);
    vs_rpc_send(members[i]->call, downstream);
  }
  uv_timer_init(&exchange->server->loop, &sent->timer);
  uv_timer_start(&sent->timer, on_timeout, message->timeout_ms, 0);
  return VS_OK;
}

static int send_start(vs_exchange *exchange) {
  const vs_pb_start_recording_request *request = exchange->request;
  vs_options options;
  VS_TRY(vs_pb_options_read(request->options, &options));
  options.duration_ms = request->duration_ms;
  VS_TRY(vs_options_check(&options));
  vs_pb_command *message = VS_PB_NEW(&exchange->arena, command);
  message->verb = VS_PB(VERB, START);
  message->options = vs_pb_options_of(&exchange->arena, &options);
  message->keep_cache = request->keep_cache;
  message->keep_peak = request->keep_peak;
  message->duration_ms = request->duration_ms;
  return send_command(exchange, message, request->timeout_ms);
}

void vs_control_start(vs_exchange *exchange) {
  int status = send_start(exchange);
  if (status < 0) exchange->reply(exchange, status);
}

static void send_verb(vs_exchange *exchange, Vramscope__V1__Verb verb) {
  const vs_pb_command_request *request = exchange->request;
  vs_pb_command *message = VS_PB_NEW(&exchange->arena, command);
  message->verb = verb;
  int status = send_command(exchange, message, request->timeout_ms);
  if (status < 0) exchange->reply(exchange, status);
}

void vs_control_stop(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, STOP));
}

void vs_control_snapshot(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, SNAPSHOT));
}

void vs_control_reset_peak(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, RESET_PEAK));
}
