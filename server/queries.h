/* The queries whose answer is a message. They run on workers. */
#ifndef VS_SERVER_QUERIES_H
#define VS_SERVER_QUERIES_H

#include "server/exchange.h"

int vs_queries_jobs(vs_exchange *exchange, vs_store *store);
int vs_queries_stats(vs_exchange *exchange, vs_store *store);
int vs_queries_recordings(vs_exchange *exchange, vs_store *store);
int vs_queries_summary(vs_exchange *exchange, vs_store *store);

/* Adds a process's rows, which point into it. Any thread may call this. */
void vs_queries_add_stats(vs_arena *arena, const vs_stored_process *from,
                          vs_pb_get_stats_response *response);

/* Selects, and fails with advice if nothing matches. */
int vs_queries_select_some(vs_exchange *exchange, vs_store *store, vs_selection *selection);

#endif
