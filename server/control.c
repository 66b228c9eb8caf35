#include "server/control.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/options.h"
#include "base/text.h"
#include "proto/selector.h"
#include "rpc/methods.h"
#include "server/journal.h"
#include "server/rules.h"

typedef struct {
  vs_exchange *exchange;
  uint64_t id;
  uv_timer_t timer;
  struct vs_awaited *awaited;
  size_t count;
  size_t unanswered;
  vs_pb_logged_command *entry;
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

static void count_answer(command *whole) {
  if (--whole->unanswered > 0) return;
  whole->entry->finished = true;
  vs_journal_write(whole->exchange->server, whole->id, whole->entry);
  uv_close((uv_handle_t *)&whole->timer, free_command);
  whole->exchange->reply(whole->exchange, VS_OK);
}

static void settle(awaited *part, vs_pb_answer *answer) {
  LIST_REMOVE(part, link);
  part->result->answer = answer;
  part->of->entry->failures += !answer->ok;
  count_answer(part->of);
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

/* ---- Whom ---- */

static bool is_selected(const vs_member *member, const vs_pb_selector *selector) {
  const vs_pb_recording *open = member->status->recording;
  return !member->status->ending && member->process->source != VS_PB(SOURCE, FILE) &&
         vs_selector_matches(selector, member->process) &&
         (!*selector->recording_id ||
          (open && strcmp(open->recording_id, selector->recording_id) == 0));
}

static int compare_members(const void *a, const void *b) {
  return vs_pb_process_compare((*(vs_member *const *)a)->process,
                               (*(vs_member *const *)b)->process);
}

static uint64_t rank_key(const vs_member *member) {
  return vs_hash_text(member->process->rank, member->process->job);
}

/* Those that are connected, and those that have gone without a word and have no successor. */
static vs_member **select_members(vs_exchange *exchange, size_t *count) {
  const vs_pb_selector *selector = vs_exchange_selector(exchange);
  vs_fleet *fleet = exchange->server->fleet;
  vs_map newest = {0};
  for (vs_member *at = NULL; (at = vs_fleet_next(fleet, at));) {
    const vs_member *other = (const vs_member *)vs_map_get(&newest, rank_key(at));
    if (!other || other->process->started_us < at->process->started_us)
      vs_need_memory(vs_map_put(&newest, rank_key(at), (uintptr_t)at) == VS_OK);
  }
  vs_member **members = NULL;
  *count = 0;
  for (vs_member *at = NULL; (at = vs_fleet_next(fleet, at));)
    if (is_selected(at, selector) &&
        (at->call || vs_map_get(&newest, rank_key(at)) == (uintptr_t)at))
      VS_APPEND(&exchange->arena, members, *count, at);
  vs_map_free(&newest);
  if (*count) qsort(members, *count, sizeof(vs_member *), compare_members);
  return members;
}

static int check_request(vs_exchange *exchange, uint32_t timeout_ms) {
  const vs_pb_selector *selector = vs_exchange_selector(exchange);
  if (timeout_ms > VS_MAX_COMMAND_TIMEOUT_MS)
    return vs_fail(VS_ERR_INVALID, "the timeout must be at most an hour");
  if (vs_selector_is_empty(selector) && !selector->all)
    return vs_fail(VS_ERR_INVALID,
                   "say which processes: by job, rank, host or label, or all of them");
  if (*selector->snapshot_id) return vs_fail(VS_ERR_INVALID, "a command cannot select by snapshot");
  return VS_OK;
}

/* ---- Sending ---- */

void vs_control_send(vs_member *member, vs_pb_command *message) {
  vs_pb_downstream downstream = VRAMSCOPE__V1__DOWNSTREAM__INIT;
  downstream.message_case = VS_PB_CASE(DOWNSTREAM, COMMAND);
  downstream.command = message;
  vs_rpc_send(member->call, &downstream);
}

static void add_member(command *sent, vs_member *member, awaited *part, vs_pb_command *message) {
  vs_arena *arena = &sent->exchange->arena;
  *part = (awaited){.of = sent, .result = VS_PB_NEW(arena, command_result)};
  part->result->process = vs_pb_clone(arena, member->process);
  VS_PB_ADD(arena, (vs_pb_command_response *)sent->exchange->response, results, part->result);
  vs_pb_logged_command *entry = sent->entry;
  if (entry->n_jobs < VS_MAX_LOGGED_JOBS &&
      (!entry->n_jobs || strcmp(entry->jobs[entry->n_jobs - 1], member->process->job) != 0))
    VS_PB_ADD(arena, entry, jobs, part->result->process->job);

  LIST_INSERT_HEAD(&member->awaited, part, link);
  char silence[VS_DURATION_TEXT_SIZE];
  if (member->call)
    vs_control_send(member, message);
  else
    fail(part, vs_arena_format(
                   arena, "it is gone: it has not been heard from for %s",
                   vs_format_duration((double)(vs_now_ms() - member->heard_ms) / 1000, silence)));
}

/* It leads to the exchange's reply. The response is made here, unless a rule has made it. */
static void send_command(vs_exchange *exchange, vs_pb_command *message, uint32_t timeout_ms,
                         vs_pb_logged_command *entry) {
  size_t count;
  vs_member **members = select_members(exchange, &count);
  if (count == 0 && !exchange->response) {
    exchange->reply(exchange,
                    vs_fail(VS_ERR_NOT_FOUND, "no running process matches; `vramscope stats` lists "
                                              "them. A job connects when it first uses CUDA"));
    return;
  }
  if (!exchange->response) exchange->response = VS_PB_NEW(&exchange->arena, command_response);
  message->command_id = vs_random();
  message->timeout_ms = timeout_ms ? timeout_ms : VS_COMMAND_TIMEOUT_MS;
  entry->processes = (uint32_t)count;
  exchange->server->health.commands++;

  /* The extra answer is ours, and keeps the exchange alive until all have been sent. */
  command *sent = vs_alloc(1, sizeof *sent);
  *sent = (command){exchange, message->command_id, .awaited = vs_alloc(count + 1, sizeof(awaited)),
                    count,    count + 1,           entry};
  uv_timer_init(&exchange->server->loop, &sent->timer);
  uv_timer_start(&sent->timer, on_timeout, message->timeout_ms, 0);
  for (size_t i = 0; i < count; i++) add_member(sent, members[i], &sent->awaited[i], message);
  vs_journal_write(exchange->server, sent->id, entry);
  count_answer(sent);
}

static void send_verb(vs_exchange *exchange, Vramscope__V1__Verb verb, const char *name) {
  const vs_pb_command_request *request = exchange->request;
  int status = check_request(exchange, request->timeout_ms);
  if (status < 0) {
    exchange->reply(exchange, status);
    return;
  }
  vs_pb_command *message = VS_PB_NEW(&exchange->arena, command);
  message->verb = verb;
  send_command(exchange, message, request->timeout_ms,
               vs_journal_entry(exchange, name, request->sender,
                                vs_selector_text(&exchange->arena, request->selector)));
}

void vs_control_stop(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, STOP), "stop");
}

void vs_control_snapshot(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, SNAPSHOT), "snapshot");
}

void vs_control_reset_peak(vs_exchange *exchange) {
  send_verb(exchange, VS_PB(VERB, RESET_PEAK), "reset-peak");
}

/* ---- Starting ---- */

vs_pb_command *vs_control_gentle_start(vs_arena *arena, vs_pb_recording_options *options,
                                       uint64_t duration_ms) {
  vs_pb_command *message = VS_PB_NEW(arena, command);
  message->verb = VS_PB(VERB, START);
  message->timeout_ms = VS_COMMAND_TIMEOUT_MS;
  message->options = options;
  message->duration_ms = duration_ms;
  message->keep_cache = message->keep_peak = message->only_if_idle = true;
  return message;
}

static void send_start(vs_exchange *exchange) {
  vs_arena *arena = &exchange->arena;
  const vs_pb_start_recording_request *request = exchange->request;
  vs_pb_command *message = vs_control_gentle_start(arena, request->options, request->duration_ms);
  if (!request->standing) {
    message->keep_cache = request->keep_cache;
    message->keep_peak = request->keep_peak;
    message->only_if_idle = false;
  }
  const char *arguments = vs_arena_format(
      arena, "%s %s%s%s%s%s", vs_selector_text(arena, request->selector),
      vs_pb_options_text(arena, request->options),
      request->duration_ms
          ? vs_arena_format(arena, " --duration %gs", (double)request->duration_ms / 1000)
          : "",
      request->keep_cache ? " --keep-cache" : "", request->keep_peak ? " --keep-peak" : "",
      request->standing ? " --standing" : "");
  send_command(exchange, message, request->timeout_ms,
               vs_journal_entry(exchange, "start", request->sender, arguments));
}

static int check_start(vs_exchange *exchange, vs_pb_start_recording_request *request) {
  vs_options options;
  VS_TRY(vs_pb_options_read(request->options, &options));
  options.duration_ms = request->duration_ms;
  VS_TRY(vs_options_check(&options));
  VS_TRY(check_request(exchange, request->timeout_ms));
  request->options = vs_pb_options_of(&exchange->arena, &options);
  if (request->standing && (options.enabled == VS_ENABLED_NONE || *request->selector->recording_id))
    return vs_fail(VS_ERR_INVALID,
                   "a standing rule must record something, and cannot select by recording");
  return VS_OK;
}

static void make_rule(vs_exchange *exchange) {
  vs_arena *arena = &exchange->arena;
  const vs_pb_start_recording_request *request = exchange->request;
  vs_pb_rule *rule = VS_PB_NEW(arena, rule);
  rule->rule_id = vs_arena_text(arena, vs_id_of(vs_random()).text);
  rule->selector = request->selector;
  rule->selection = vs_selector_text(arena, request->selector);
  rule->options = request->options;
  rule->created_us = vs_wall_us();
  if (request->duration_ms)
    rule->expires_us = rule->created_us + (int64_t)request->duration_ms * 1000;
  rule->sender = vs_journal_entry(exchange, "", request->sender, "")->sender;
  vs_pb_command_response *response = exchange->response = VS_PB_NEW(arena, command_response);
  response->rule_id = rule->rule_id;
  vs_rules_add(exchange, rule, send_start);
}

void vs_control_start(vs_exchange *exchange) {
  vs_pb_start_recording_request *request = exchange->request;
  int status = check_start(exchange, request);
  if (status < 0)
    exchange->reply(exchange, status);
  else if (request->standing)
    make_rule(exchange);
  else
    send_start(exchange);
}

bool vs_control_can_record(const vs_member *member) {
  return member->call && !member->status->ending &&
         member->process->source != VS_PB(SOURCE, FILE) &&
         member->process->source != VS_PB(SOURCE, COUNTERS);
}

static void forget_exchange(vs_exchange *exchange, int status) {
  vs_exchange_release(exchange);
  free(exchange);
}

void vs_control_record_suspect(vs_server *server, vs_member *member) {
  if (!vs_control_can_record(member) || member->status->recording || server->stopping ||
      vs_now_ms() < member->auto_record_ms)
    return;
  uint64_t age_ms = VS_MAX(server->min_age_ms, VS_AUTO_RECORD_LEAST_AGE_MS);
  member->auto_record_ms = vs_now_ms() + (int64_t)(VS_AUTO_RECORD_REST_MIN_AGES * age_ms);

  vs_exchange *exchange = vs_alloc(1, sizeof *exchange);
  *exchange = (vs_exchange){server, vs_exchange_method(VS_RPC_CONTROL(StartRecording)),
                            .reply = forget_exchange};
  vs_arena *arena = &exchange->arena;
  exchange->request = VS_PB_NEW(arena, start_recording_request);
  vs_pb_selector *selector = vs_exchange_selector(exchange);
  selector->process_id = vs_arena_text(arena, member->process->process_id);
  vs_pb_recording_options *options =
      vs_pb_options_of(arena, &(vs_options){VS_ENABLED_STATE, VS_CONTEXT_STATE, VS_STACKS_PYTHON});
  const char *arguments = vs_arena_format(arena, "%s %s", vs_selector_text(arena, selector),
                                          vs_pb_options_text(arena, options));
  send_command(exchange, vs_control_gentle_start(arena, options, VS_AUTO_RECORD_MIN_AGES * age_ms),
               0, vs_journal_entry(exchange, "start", "--auto-record", arguments));
}
