#include "server/exchange.h"

#include <string.h>

#include "rpc/methods.h"
#include "server/control.h"
#include "server/export.h"
#include "server/queries.h"

static const vs_method methods[] = {
    {VS_RPC_CONTROL(StartRecording), VS_PB_TYPE(start_recording_request), vs_control_start},
    {VS_RPC_CONTROL(StopRecording), VS_PB_TYPE(command_request), vs_control_stop},
    {VS_RPC_CONTROL(TakeSnapshot), VS_PB_TYPE(command_request), vs_control_snapshot},
    {VS_RPC_CONTROL(ResetPeak), VS_PB_TYPE(command_request), vs_control_reset_peak},
    {VS_RPC_QUERY(ListJobs), VS_PB_TYPE(query_request), NULL, vs_queries_jobs, VS_WORKER_LOOK_UP},
    {VS_RPC_QUERY(GetStats), VS_PB_TYPE(query_request), NULL, vs_queries_stats, VS_WORKER_LOOK_UP},
    {VS_RPC_QUERY(ListRecordings), VS_PB_TYPE(query_request), NULL, vs_queries_recordings,
     VS_WORKER_LOOK_UP},
    {VS_RPC_QUERY(GetSummary), VS_PB_TYPE(query_request), NULL, vs_queries_summary,
     VS_WORKER_REPLAY},
    {VS_RPC_QUERY(Export), VS_PB_TYPE(export_request), NULL, vs_export_file, VS_WORKER_REPLAY},
};

const vs_method *vs_exchange_method(const char *path) {
  for (size_t i = 0; i < VS_COUNT(methods); i++)
    if (strcmp(path, methods[i].path) == 0) return &methods[i];
  return NULL;
}

static int run(vs_task *task, vs_store *store) {
  vs_exchange *exchange = VS_CONTAINER(task, vs_exchange, task);
  return exchange->method->work(exchange, store);
}

static void done(vs_task *task, int status) {
  vs_exchange *exchange = VS_CONTAINER(task, vs_exchange, task);
  exchange->reply(exchange, status);
}

void vs_exchange_begin(vs_exchange *exchange) {
  vs_worker *worker = &exchange->server->workers[exchange->method->worker];
  if (exchange->method->begin) {
    exchange->method->begin(exchange);
  } else if (worker->unfinished >= VS_MAX_QUEUED_TASKS) {
    exchange->reply(exchange,
                    vs_fail(VS_ERR_UNAVAILABLE, "too many queries are waiting; try again"));
  } else {
    exchange->task = (vs_task){.run = run, .done = done};
    vs_worker_submit(worker, &exchange->task);
  }
}

void vs_exchange_release(vs_exchange *exchange) {
  vs_file_unmap(exchange->file);
  vs_arena_free(&exchange->arena);
}

vs_pb_selector *vs_exchange_selector(vs_exchange *exchange) {
  vs_pb_selector **selector = (vs_pb_selector **)((char *)exchange->request +
                                                  exchange->method->request_type->fields[0].offset);
  if (!*selector) *selector = VS_PB_NEW(&exchange->arena, selector);
  return *selector;
}
