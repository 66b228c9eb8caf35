/* The uploaders' streams. */
#ifndef VS_SERVER_INGEST_H
#define VS_SERVER_INGEST_H

#include "rpc/server.h"
#include "server/server.h"

typedef struct vs_ingest vs_ingest;

vs_ingest *vs_ingest_new(vs_server *server);
vs_rpc_handler *vs_ingest_accept(vs_ingest *ingest, vs_rpc_call *call);

/* Reads no more. Each stream ends once what it sent is stored and acknowledged. */
void vs_ingest_stop(vs_ingest *ingest);
bool vs_ingest_is_idle(const vs_ingest *ingest);

#endif
