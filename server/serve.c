#include "server/serve.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "server/address.h"
#include "server/analyst/analyst.h"
#include "server/fleet.h"
#include "server/grpc.h"
#include "server/ingest.h"
#include "server/routes.h"
#include "server/rules.h"

static vs_server server;

static struct {
  vs_rpc_server *rpc;
  vs_http *http; /* NULL if off. */
  uv_async_t rpc_bell;
  uv_signal_t signals[2];
  uv_timer_t fleet_timer;
  uv_timer_t upkeep_timer;
  uv_timer_t stop_timer;
  vs_task upkeep;
  bool upkeep_is_failing;
  bool rpc_has_stopped;
} self;

/* ---- gRPC's thread and ours ---- */

static void wake(void *context) {
  uv_async_send(&self.rpc_bell);
}

static void on_rpc_bell(uv_async_t *bell) {
  vs_rpc_server_dispatch(self.rpc);
}

static void on_rpc_stopped(void *context) {
  self.rpc_has_stopped = true;
}

/* ---- Upkeep ---- */

static void on_fleet_timer(uv_timer_t *timer) {
  vs_fleet_tick(server.fleet);
}

static int run_upkeep(vs_task *task, vs_store *store) {
  return vs_store_upkeep(store);
}

static void on_upkeep_timer(uv_timer_t *timer) {
  if (!server.stopping) vs_worker_submit(&server.workers[VS_WORKER_UPKEEP], &self.upkeep);
}

static void on_upkeep_done(vs_task *task, int status) {
  if (status < 0 && !self.upkeep_is_failing) vs_log("cannot tidy the store: %s", vs_last_error());
  self.upkeep_is_failing = status < 0;
  uv_timer_start(&self.upkeep_timer, on_upkeep_timer, VS_UPKEEP_INTERVAL_MS, 0);
}

/* ---- Stopping ---- */

static void on_stop_timer(uv_timer_t *timer) {
  vs_rpc_server_cancel_calls(self.rpc);
}

static void on_signal(uv_signal_t *handle, int number) {
  if (server.stopping) return;
  server.stopping = true;
  if (self.http) vs_http_stop(self.http);
  vs_rpc_server_stop(self.rpc);
  vs_ingest_stop(server.ingest);
  uv_timer_start(&self.stop_timer, on_stop_timer, VS_SHUTDOWN_TIMEOUT_MS, 0);
}

static bool is_busy(void) {
  for (int i = 0; i < VS_WORKER_COUNT; i++)
    if (server.workers[i].unfinished) return true;
  return !self.rpc_has_stopped || !vs_ingest_is_idle(server.ingest);
}

/* ---- Starting ---- */

static int listen_for_grpc(const vs_serve_options *options, vs_arena *arena, const char **address) {
  vs_address parsed = {0};
  bool is_socket_file = vs_text_starts_with(options->grpc_address, "unix:");
  if (!is_socket_file)
    VS_TRY(vs_address_parse("--grpc", options->grpc_address, options->insecure, &parsed));
  uv_async_init(&server.loop, &self.rpc_bell, on_rpc_bell);
  /* Given a name, gRPC is content to bind any one of its addresses. So it gets a single one. */
  int port = vs_rpc_server_start(
      is_socket_file ? options->grpc_address : vs_address_text(arena, &parsed, parsed.port),
      (vs_rpc_host){&server, wake, vs_grpc_on_call, on_rpc_stopped}, &self.rpc);
  VS_TRY(port);
  *address = is_socket_file ? options->grpc_address : vs_address_text(arena, &parsed, port);
  return VS_OK;
}

/* Takes up what an earlier aggregator left: its rules, the processes that it had lately seen, and
 * their analysis. */
static int resume(const char *folder, vs_arena *arena) {
  vs_store store;
  VS_TRY(vs_store_open(&store, folder));
  vs_selection known = {0};
  int status = vs_rules_load(&server, &store);
  if (status == VS_OK) status = vs_store_select(&store, VS_PB_NEW(arena, selector), arena, &known);
  for (size_t i = 0; i < known.count; i++)
    vs_fleet_recall(server.fleet, known.items[i].process, known.items[i].status);
  if (status == VS_OK) status = vs_analyst_start(&server, &store, &server.analyst);
  vs_store_close(&store);
  return status;
}

static int start(const vs_serve_options *options, vs_arena *arena) {
  vs_address http_address;
  bool has_http = strcmp(options->http_address, "off") != 0;
  if (has_http)
    VS_TRY(vs_address_parse("--http", options->http_address, options->insecure, &http_address));
  const char *grpc_address;
  VS_TRY(listen_for_grpc(options, arena, &grpc_address));
  int http_port =
      has_http ? vs_http_start(&server.loop, &http_address, vs_routes_handle, &server, &self.http)
               : 0;
  VS_TRY(http_port);
  VS_TRY(vs_store_claim(options->data_folder));
  for (int i = 0; i < VS_WORKER_COUNT; i++)
    VS_TRY(vs_worker_start(&server.workers[i], &server.loop, options->data_folder));
  server.fleet = vs_fleet_new();
  server.ingest = vs_ingest_new(&server);
  server.min_age_ms = options->leak_min_age_ms;
  server.auto_record = options->auto_record;
  VS_TRY(resume(options->data_folder, arena));

  for (size_t i = 0; i < VS_COUNT(self.signals); i++) {
    uv_signal_init(&server.loop, &self.signals[i]);
    uv_signal_start(&self.signals[i], on_signal, i == 0 ? SIGINT : SIGTERM);
  }
  uv_timer_init(&server.loop, &self.stop_timer);
  uv_timer_init(&server.loop, &self.fleet_timer);
  uv_timer_start(&self.fleet_timer, on_fleet_timer, VS_TREND_INTERVAL_MS, VS_TREND_INTERVAL_MS);
  uv_timer_init(&server.loop, &self.upkeep_timer);
  self.upkeep = (vs_task){.run = run_upkeep, .done = on_upkeep_done};
  on_upkeep_done(&self.upkeep, VS_OK);

  printf("data  %s\ngrpc  %s\n", options->data_folder, grpc_address);
  if (has_http) printf("http  http://%s/\n", vs_address_text(arena, &http_address, http_port));
  fflush(stdout);
  return VS_OK;
}

static void raise_file_limit(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int vs_serve(const vs_serve_options *options) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  /* Each process of the fleet is a connection. */
  raise_file_limit();
  vs_need_memory(uv_loop_init(&server.loop) == 0);
  vs_arena arena = {0};
  int status = start(options, &arena);
  vs_arena_free(&arena);
  VS_TRY(status);
  while (is_busy()) uv_run(&server.loop, UV_RUN_ONCE);
  vs_rpc_server_free(self.rpc);
  for (int i = 0; i < VS_WORKER_COUNT; i++) vs_worker_stop(&server.workers[i]);
  vs_analyst_free(server.analyst);
  return VS_OK;
}
