/* The catalog's database: the only code that includes SQLite. A connection serves one thread. */
#ifndef VS_SERVER_STORE_CATALOG_H
#define VS_SERVER_STORE_CATALOG_H

#include "base/memory.h"

typedef struct vs_catalog vs_catalog;

/* A number unless one of the other two is set. In a result, `bytes` is set for texts too. */
typedef struct {
  int64_t number;
  const char *text;
  vs_bytes bytes;
} vs_value;

#define VS_NUMBER(value) ((vs_value){.number = (int64_t)(value)})
#define VS_TEXT(value) ((vs_value){.text = (value)})
#define VS_BYTES(value) ((vs_value){.bytes = (value)})

typedef struct {
  vs_value **rows;
  size_t count;
} vs_rows;

/* Creates the tables if the file is new. */
int vs_catalog_open(const char *path, vs_catalog **catalog);
void vs_catalog_close(vs_catalog *catalog);

/* Runs the statement of that name in queries.sql. The rows, unless NULL, go into the arena. */
int vs_catalog_run(vs_catalog *catalog, const char *name, const vs_value *values, vs_arena *arena,
                   vs_rows *rows);

#define VS_EXECUTE(catalog, name, ...)                                                             \
  vs_catalog_run(catalog, name, (const vs_value[]){__VA_ARGS__}, NULL, NULL)
#define VS_QUERY(catalog, arena, rows, name, ...)                                                  \
  vs_catalog_run(catalog, name, (const vs_value[]){__VA_ARGS__}, arena, rows)

int vs_catalog_begin(vs_catalog *catalog, bool writes);

/* Commits if the status is good, and otherwise rolls back. Returns the outcome. */
int vs_catalog_end(vs_catalog *catalog, int status);

#endif
