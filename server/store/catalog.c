#include "server/store/catalog.h"

#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/embed.h"
#include "base/map.h"

VS_EMBED(vs_schema_sql, "server/store/schema.sql");
VS_EMBED(vs_queries_sql, "server/store/queries.sql");

enum { FORMAT = 1, BUSY_TIMEOUT_MS = 30000 };

struct vs_catalog {
  sqlite3 *database;
  vs_map statements; /* By the hash of the name. */
};

static int failure(vs_catalog *catalog) {
  return vs_fail(VS_ERR_IO, "the catalog failed: %s", sqlite3_errmsg(catalog->database));
}

static sqlite3_stmt *statement_named(vs_catalog *catalog, const char *name) {
  uint64_t key = vs_hash_text(0, name);
  sqlite3_stmt *statement = (sqlite3_stmt *)vs_map_get(&catalog->statements, key);
  if (statement) return statement;
  char heading[80];
  snprintf(heading, sizeof heading, "-- name: %s\n", name);
  const char *text = strstr(vs_queries_sql, heading);
  if (!text) abort();
  if (sqlite3_prepare_v2(catalog->database, text, -1, &statement, NULL) != SQLITE_OK) return NULL;
  vs_need_memory(vs_map_put(&catalog->statements, key, (uintptr_t)statement) == VS_OK);
  return statement;
}

static int bind(sqlite3_stmt *statement, int index, const vs_value *value) {
  if (value->text) return sqlite3_bind_text(statement, index, value->text, -1, SQLITE_STATIC);
  if (!value->bytes.data) return sqlite3_bind_int64(statement, index, value->number);
  return sqlite3_bind_blob64(statement, index, value->bytes.data, value->bytes.size, SQLITE_STATIC);
}

static vs_value *copy_row(sqlite3_stmt *statement, vs_arena *arena) {
  int count = sqlite3_column_count(statement);
  vs_value *row = vs_arena_alloc(arena, (size_t)count, sizeof *row);
  for (int i = 0; i < count; i++) {
    if (sqlite3_column_type(statement, i) == SQLITE_INTEGER) {
      row[i].number = sqlite3_column_int64(statement, i);
      continue;
    }
    const void *data = sqlite3_column_blob(statement, i);
    size_t size = (size_t)sqlite3_column_bytes(statement, i);
    char *copy = vs_arena_alloc(arena, size + 1, 1);
    if (size) memcpy(copy, data, size);
    row[i] = (vs_value){.text = copy, .bytes = {(const uint8_t *)copy, size}};
  }
  return row;
}

int vs_catalog_run(vs_catalog *catalog, const char *name, const vs_value *values, vs_arena *arena,
                   vs_rows *rows) {
  if (rows) *rows = (vs_rows){0};
  sqlite3_stmt *statement = statement_named(catalog, name);
  if (!statement) return failure(catalog);
  int code = SQLITE_OK;
  for (int i = 0; values && i < sqlite3_bind_parameter_count(statement) && code == SQLITE_OK; i++)
    code = bind(statement, i + 1, &values[i]);
  while ((code == SQLITE_OK || code == SQLITE_ROW) &&
         (code = sqlite3_step(statement)) == SQLITE_ROW)
    if (rows) VS_APPEND(arena, rows->rows, rows->count, copy_row(statement, arena));
  int status = code == SQLITE_DONE ? VS_OK : failure(catalog);
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  return status;
}

static int run_plain(vs_catalog *catalog, const char *name) {
  return vs_catalog_run(catalog, name, NULL, NULL, NULL);
}

int vs_catalog_begin(vs_catalog *catalog, bool writes) {
  return run_plain(catalog, writes ? "begin_write" : "begin_read");
}

int vs_catalog_end(vs_catalog *catalog, int status) {
  if (status == VS_OK) status = run_plain(catalog, "commit");
  /* Some failures have rolled back already. */
  if (status < 0 && !sqlite3_get_autocommit(catalog->database)) run_plain(catalog, "rollback");
  return status;
}

static int read_format(vs_catalog *catalog) {
  vs_arena arena = {0};
  vs_rows rows;
  int status = vs_catalog_run(catalog, "format", NULL, &arena, &rows);
  if (status == VS_OK && rows.count) status = (int)rows.rows[0][0].number;
  vs_arena_free(&arena);
  return status;
}

static int prepare(vs_catalog *catalog) {
  sqlite3_busy_timeout(catalog->database, BUSY_TIMEOUT_MS);
  int format = read_format(catalog);
  VS_TRY(format);
  if (format > FORMAT)
    return vs_fail(VS_ERR_UNSUPPORTED,
                   "it has format %d, from a newer vramscope; this one reads up to %d", format,
                   FORMAT);
  VS_TRY(run_plain(catalog, "use_log"));
  VS_TRY(run_plain(catalog, "configure"));
  if (format == FORMAT) return VS_OK;
  VS_TRY(vs_catalog_begin(catalog, true));
  bool made = sqlite3_exec(catalog->database, vs_schema_sql, NULL, NULL, NULL) == SQLITE_OK;
  return vs_catalog_end(catalog, made ? VS_OK : failure(catalog));
}

int vs_catalog_open(const char *path, vs_catalog **opened) {
  vs_catalog *catalog = vs_alloc(1, sizeof *catalog);
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
  bool is_open = sqlite3_open_v2(path, &catalog->database, flags, NULL) == SQLITE_OK;
  int status = is_open ? prepare(catalog) : failure(catalog);
  if (status < 0) {
    vs_catalog_close(catalog);
    return vs_fail(status, "cannot open %s: %s", path, vs_last_error());
  }
  *opened = catalog;
  return VS_OK;
}

void vs_catalog_close(vs_catalog *catalog) {
  for (size_t i = 0; i < catalog->statements.capacity; i++)
    sqlite3_finalize((sqlite3_stmt *)catalog->statements.slots[i].value);
  vs_map_free(&catalog->statements);
  sqlite3_close(catalog->database);
  free(catalog);
}
