/* Aligned tables for people, and JSON for programs. */
#ifndef VS_CLI_TABLE_H
#define VS_CLI_TABLE_H

#include <jansson.h>

#include "cli/flags.h"
#include "proto/wire.h"

typedef struct {
  vs_arena arena;
  const char *const *headings; /* Ended by NULL. One that starts with '>' is aligned right. */
  size_t columns;
  char **cells;
  size_t cell_count;
} vs_table;

vs_table vs_table_begin(const char *const *headings);

/* Cells fill the rows from left to right. Control characters are replaced. */
void vs_table_add(vs_table *table, const char *format, ...) VS_PRINTF(2);
void vs_table_add_gib(vs_table *table, uint64_t bytes);
void vs_table_add_time(vs_table *table, int64_t time_us);

/* The four cells of VS_PROCESS_HEADINGS. */
void vs_table_add_process(vs_table *table, const vs_pb_process *process);
#define VS_PROCESS_HEADINGS "JOB", ">RANK", "HOST", ">PID"

/* Prints and frees it. */
void vs_table_print(vs_table *table);

/* Prints a line of any length, with control characters replaced. */
void vs_print_line(const char *format, ...) VS_PRINTF(1);

/* Prints and releases it. */
void vs_print_json(json_t *value);

/* Prints a response as JSON if that was asked for, or else says `when_empty` if its list is. False
 * if it is left for the caller to print. */
bool vs_print_unless_table(const vs_invocation *invocation, const void *response,
                           const char *when_empty);

/* The local date and time, or "-" for 0. */
char *vs_time_text(vs_arena *arena, int64_t time_us);

#endif
