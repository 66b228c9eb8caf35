#include "server/routes.h"

#include <stdlib.h>

#include "base/text.h"
#include "exporters/html/fleet_page.h"
#include "proto/json.h"
#include "server/fleet.h"
#include "server/gateway.h"
#include "server/scrape.h"

typedef struct {
  FILE *stream;
  char *data;
  size_t size;
} page;

static FILE *begin_page(page *body) {
  body->stream = open_memstream(&body->data, &body->size);
  vs_need_memory(body->stream);
  return body->stream;
}

static void send_page(vs_http_request *request, const char *content_type, page *body) {
  vs_need_memory(fclose(body->stream) == 0);
  vs_http_respond(request, &(vs_http_response){200,
                                               content_type,
                                               {(uint8_t *)body->data, body->size},
                                               .release = free,
                                               .owner = body->data});
}

static void send_metrics(vs_server *server, vs_http_request *request) {
  page body;
  vs_scrape_write(server, begin_page(&body));
  send_page(request, "text/plain; version=0.0.4; charset=utf-8", &body);
}

/* Series end at the same moment, and may differ in length. */
static void add_trend(json_t *trends, const char *key, const vs_member *member) {
  json_t *sum = json_object_get(trends, key);
  if (!sum) json_object_set_new(trends, key, sum = json_array());
  while (json_array_size(sum) < member->trend_count) json_array_insert_new(sum, 0, json_integer(0));
  for (size_t i = 0; i < member->trend_count; i++) {
    json_t *sample = json_array_get(sum, json_array_size(sum) - member->trend_count + i);
    uint64_t bytes = (uint64_t)json_integer_value(sample) + member->trend[i];
    json_integer_set(sample, (int64_t)bytes);
  }
}

/* Of each job, or of each process of one job. */
static void send_trends(vs_server *server, vs_http_request *request, const char *job) {
  json_t *trends = json_object();
  for (vs_member *at = NULL; (at = vs_fleet_next(server->fleet, at));)
    if (at->process->source != VS_PB(SOURCE, FILE) && (!job || strcmp(job, at->process->job) == 0))
      add_trend(trends, job ? at->process->process_id : at->process->job, at);
  const char *text = vs_json_text(&request->arena, trends, JSON_COMPACT);
  vs_http_respond(request, &(vs_http_response){200, "application/json", vs_bytes_of_text(text)});
}

static void send_fleet_page(vs_http_request *request) {
  page body;
  vs_fleet_page_write(begin_page(&body));
  send_page(request, "text/html; charset=utf-8", &body);
}

static bool route_job(vs_server *server, vs_http_request *request, char *rest) {
  char *job = strsep(&rest, "/");
  if (vs_gateway_decode(job, false) < 0 || !*job) return false;
  if (rest && vs_gateway_handle(server, request, rest, job)) return true;
  if (!vs_http_is_read(request)) return false;
  if (!rest || !*rest)
    send_fleet_page(request);
  else if (strcmp(rest, "trends") == 0)
    send_trends(server, request, job);
  else
    return false;
  return true;
}

static bool route_read(vs_server *server, vs_http_request *request) {
  const char *path = request->path;
  if (strcmp(path, "/") == 0)
    send_fleet_page(request);
  else if (strcmp(path, "/metrics") == 0)
    send_metrics(server, request);
  else if (strcmp(path, "/api/v1/trends") == 0)
    send_trends(server, request, NULL);
  else if (strcmp(path, "/readyz") == 0 && server->store_is_failing)
    vs_http_respond_text(request, 503, "the store is failing; see the aggregator's log");
  else if (strcmp(path, "/healthz") == 0 || strcmp(path, "/readyz") == 0)
    vs_http_respond_text(request, 200, "ok");
  else
    return false;
  return true;
}

void vs_routes_handle(void *context, vs_http_request *request) {
  static const char api[] = "/api/v1/";
  static const char jobs[] = "/jobs/";
  vs_server *server = context;
  if (vs_text_starts_with(request->path, api) &&
      vs_gateway_handle(server, request, request->path + strlen(api), NULL))
    return;
  if (vs_text_starts_with(request->path, jobs) &&
      route_job(server, request, vs_arena_text(&request->arena, request->path + strlen(jobs))))
    return;
  if (!vs_http_is_read(request))
    vs_http_refuse_method(request, "GET, HEAD");
  else if (!route_read(server, request))
    vs_http_respond_text(request, 404, "there is no such page; the fleet is at /");
}
