/* The SQL files, in the spelling of either database. */
#ifndef VS_SERVER_STORE_STATEMENTS_H
#define VS_SERVER_STORE_STATEMENTS_H

#include "base/memory.h"

typedef enum { VS_SQLITE, VS_POSTGRESQL } vs_dialect;

/* The name is NAME, or NAME:TABLE for a statement that works on any table. */
char *vs_statement_text(vs_arena *arena, vs_dialect dialect, const char *name);

/* The statements that make the tables. */
char *vs_schema_text(vs_arena *arena, vs_dialect dialect);

#endif
