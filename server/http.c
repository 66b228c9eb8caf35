#include "server/http.h"

#include <http_parser.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/limits.h"

enum { READ_BYTES = 4096, HEADER_NAME_BYTES = 16, HEADER_VALUE_BYTES = 512, WRITE_BYTES = 1 << 20 };

struct vs_http {
  uv_tcp_t listener;
  vs_http_handler handler;
  void *context;
  size_t connections;
  bool is_loopback;
};

typedef struct {
  vs_http *http;
  uv_tcp_t socket;
  uv_timer_t idle_timer;
  uv_write_t write;
  int open_handles;
  http_parser parser;
  char buffer[READ_BYTES];
  char url[VS_HTTP_MAX_URL_BYTES + 1];
  char header_name[HEADER_NAME_BYTES];
  bool in_header_value;
  char host[HEADER_VALUE_BYTES];
  char origin[HEADER_VALUE_BYTES];
  bool is_complete;
  vs_http_request request;
  vs_http_response response;
  size_t sent_bytes;
} connection;

static void on_handle_closed(uv_handle_t *handle) {
  connection *closed = handle->data;
  if (--closed->open_handles > 0) return;
  if (closed->response.release) closed->response.release(closed->response.owner);
  vs_arena_free(&closed->request.arena);
  closed->http->connections--;
  free(closed);
}

/* Never while the handler has the request: nothing is read or timed then. */
static void hang_up(connection *ended) {
  if (uv_is_closing((uv_handle_t *)&ended->socket)) return;
  uv_close((uv_handle_t *)&ended->socket, on_handle_closed);
  uv_close((uv_handle_t *)&ended->idle_timer, on_handle_closed);
}

static void on_idle(uv_timer_t *timer) {
  hang_up(timer->data);
}

/* ---- Responding ---- */

static void on_written(uv_write_t *write, int status);

static void write_piece(connection *to, const void *data, size_t size) {
  uv_buf_t piece = uv_buf_init((char *)data, (unsigned)size);
  uv_timer_start(&to->idle_timer, on_idle, VS_HTTP_IDLE_MS, 0);
  if (uv_write(&to->write, (uv_stream_t *)&to->socket, &piece, 1, on_written) < 0) hang_up(to);
}

static void on_written(uv_write_t *write, int status) {
  connection *to = VS_CONTAINER(write, connection, write);
  vs_bytes body = to->response.body;
  size_t size = VS_MIN(body.size - to->sent_bytes, (size_t)WRITE_BYTES);
  if (status < 0 || size == 0 || to->parser.method == HTTP_HEAD ||
      uv_is_closing((uv_handle_t *)&to->socket)) {
    hang_up(to);
    return;
  }
  to->sent_bytes += size;
  write_piece(to, body.data + to->sent_bytes - size, size);
}

void vs_http_respond(vs_http_request *request, const vs_http_response *response) {
  connection *to = VS_CONTAINER(request, connection, request);
  to->response = *response;
  const char *head = vs_arena_format(
      &request->arena,
      "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
      "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
      "X-Frame-Options: SAMEORIGIN\r\nConnection: close\r\n%s\r\n",
      response->code, http_status_str((enum http_status)response->code), response->content_type,
      response->body.size, response->headers ? response->headers : "");
  write_piece(to, head, strlen(head));
}

void vs_http_respond_text(vs_http_request *request, int code, const char *text) {
  const char *line = vs_arena_format(&request->arena, "%s\n", text);
  vs_http_respond(request,
                  &(vs_http_response){code, "text/plain; charset=utf-8", vs_bytes_of_text(line)});
}

bool vs_http_is_read(const vs_http_request *request) {
  return strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
}

const char *vs_http_peer(vs_http_request *request) {
  vs_address peer = {0};
  int size = sizeof peer.socket;
  if (uv_tcp_getpeername(&VS_CONTAINER(request, connection, request)->socket,
                         (struct sockaddr *)&peer.socket, &size) < 0)
    return "";
  return vs_address_text(&request->arena, &peer,
                         ntohs(((struct sockaddr_in *)&peer.socket)->sin_port));
}

void vs_http_refuse_method(vs_http_request *request, const char *allowed) {
  const char *header = vs_arena_format(&request->arena, "Allow: %s\r\n", allowed);
  vs_http_respond(request, &(vs_http_response){HTTP_STATUS_METHOD_NOT_ALLOWED, "text/plain",
                                               vs_bytes_of_text(header), header});
}

/* ---- Parsing ---- */

/* Returns nonzero, having appended what fits, if the rest does not. */
static int append(char *text, size_t size, const char *more, size_t length) {
  size_t used = strlen(text);
  size_t fitting = VS_MIN(length, size - used - 1);
  memcpy(text + used, more, fitting);
  text[used + fitting] = '\0';
  return fitting < length;
}

static int on_url(http_parser *parser, const char *more, size_t length) {
  connection *from = parser->data;
  return append(from->url, sizeof from->url, more, length);
}

static int on_header_name(http_parser *parser, const char *more, size_t length) {
  connection *from = parser->data;
  if (from->in_header_value) from->header_name[0] = '\0';
  from->in_header_value = false;
  append(from->header_name, sizeof from->header_name, more, length);
  return 0;
}

static int on_header_value(http_parser *parser, const char *more, size_t length) {
  connection *from = parser->data;
  from->in_header_value = true;
  if (strcasecmp(from->header_name, "host") == 0)
    return append(from->host, sizeof from->host, more, length);
  if (strcasecmp(from->header_name, "origin") == 0)
    return append(from->origin, sizeof from->origin, more, length);
  return 0;
}

static int on_complete(http_parser *parser) {
  ((connection *)parser->data)->is_complete = true;
  http_parser_pause(parser, 1);
  return 0;
}

static void lend_buffer(uv_handle_t *socket, size_t suggested, uv_buf_t *buffer) {
  *buffer = uv_buf_init(((connection *)socket->data)->buffer, READ_BYTES);
}

static void dispatch(connection *from) {
  char *query = from->url + strcspn(from->url, "?");
  if (*query) *query++ = '\0';
  from->request = (vs_http_request){http_method_str(from->parser.method),
                                    from->url,
                                    query,
                                    from->host,
                                    from->origin,
                                    from->http->is_loopback};
  from->http->handler(from->http->context, &from->request);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer) {
  static const http_parser_settings settings = {.on_url = on_url,
                                                .on_header_field = on_header_name,
                                                .on_header_value = on_header_value,
                                                .on_message_complete = on_complete};
  connection *from = socket->data;
  if (size < 0) hang_up(from);
  if (size <= 0) return;
  http_parser_execute(&from->parser, &settings, buffer->base, (size_t)size);
  enum http_errno error = HTTP_PARSER_ERRNO(&from->parser);
  if (!from->is_complete && error == HPE_OK) return;
  uv_read_stop(socket);
  uv_timer_stop(&from->idle_timer);
  if (from->is_complete)
    dispatch(from);
  else if (error == HPE_CB_url)
    vs_http_respond_text(&from->request, HTTP_STATUS_URI_TOO_LONG, "the URL is too long");
  else
    vs_http_respond_text(&from->request, HTTP_STATUS_BAD_REQUEST,
                         "this is not an HTTP/1.1 request. gRPC has a port of its own");
}

/* ---- Listening ---- */

static void on_connection(uv_stream_t *listener, int status) {
  if (status < 0) return;
  connection *from = vs_alloc(1, sizeof *from);
  from->http = VS_CONTAINER(listener, vs_http, listener);
  uv_tcp_init(listener->loop, &from->socket);
  uv_timer_init(listener->loop, &from->idle_timer);
  http_parser_init(&from->parser, HTTP_REQUEST);
  from->socket.data = from->idle_timer.data = from->parser.data = from;
  from->open_handles = 2;
  uv_stream_t *socket = (uv_stream_t *)&from->socket;
  bool has_room = ++from->http->connections <= VS_HTTP_MAX_CONNECTIONS;
  if (uv_accept(listener, socket) < 0 || !has_room ||
      uv_read_start(socket, lend_buffer, on_read) < 0) {
    hang_up(from);
    return;
  }
  uv_tcp_nodelay(&from->socket, 1);
  uv_timer_start(&from->idle_timer, on_idle, VS_HTTP_IDLE_MS, 0);
}

int vs_http_start(uv_loop_t *loop, const vs_address *address, vs_http_handler handler,
                  void *context, vs_http **started) {
  vs_http *http = *started = vs_alloc(1, sizeof *http);
  *http = (vs_http){.handler = handler, .context = context, .is_loopback = address->is_loopback};
  uv_tcp_init(loop, &http->listener);
  /* The port is at the same place in an IPv4 address. */
  struct sockaddr_in6 bound = {0};
  int size = sizeof bound;
  int code = uv_tcp_bind(&http->listener, (const struct sockaddr *)&address->socket, 0);
  if (code == 0) code = uv_listen((uv_stream_t *)&http->listener, SOMAXCONN, on_connection);
  if (code == 0) code = uv_tcp_getsockname(&http->listener, (struct sockaddr *)&bound, &size);
  if (code == 0) return ntohs(bound.sin6_port);
  return vs_fail(VS_ERR_IO, "cannot listen for HTTP on port %d: %s. Choose another with --http",
                 address->port, uv_strerror(code));
}

void vs_http_stop(vs_http *http) {
  uv_close((uv_handle_t *)&http->listener, NULL);
}
