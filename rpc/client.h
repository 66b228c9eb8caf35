/* A gRPC client whose calls block. */
#ifndef VS_RPC_CLIENT_H
#define VS_RPC_CLIENT_H

#include "proto/wire.h"
#include "rpc/credentials.h"
#include "rpc/methods.h"

typedef struct vs_rpc_client vs_rpc_client;
typedef struct vs_rpc_stream vs_rpc_stream;

/* Opening a client does this too, but it sets variables: call it before there are threads. */
void vs_rpc_init(void);

/* The address is HOST:PORT, or unix:PATH, which never has TLS. A failure to connect shows at the
 * first call. */
int vs_rpc_client_open(const char *address, const vs_credentials *credentials,
                       vs_rpc_client **client);
void vs_rpc_client_close(vs_rpc_client *client);

/* With a timeout of 0 there is none.
 *
 * One thread may send while another receives, and any may cancel. Sends and receives say only
 * whether the stream goes on: vs_rpc_stream_close() says why it ended. */
vs_rpc_stream *vs_rpc_stream_open(vs_rpc_client *client, const char *method, int64_t timeout_ms);
bool vs_rpc_stream_send(vs_rpc_stream *stream, vs_bytes message);
void vs_rpc_stream_end_sending(vs_rpc_stream *stream);

/* NULL at the end, or for a malformed message, which cancels the stream. */
void *vs_rpc_stream_receive(vs_rpc_stream *stream, vs_arena *arena,
                            const ProtobufCMessageDescriptor *type);
void vs_rpc_stream_cancel(vs_rpc_stream *stream);

/* Waits for the call's status, and frees the stream. */
int vs_rpc_stream_close(vs_rpc_stream *stream);

/* Opens a stream and sends its only request. */
vs_rpc_stream *vs_rpc_request(vs_rpc_client *client, const char *method, int64_t timeout_ms,
                              const void *request);

/* Receives a stream's only response, and closes it. `response` points to a pointer of that type. */
int vs_rpc_response(vs_rpc_stream *stream, vs_arena *arena, const ProtobufCMessageDescriptor *type,
                    void *response);

#endif
