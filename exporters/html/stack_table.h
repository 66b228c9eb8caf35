/* The stacks of all a report's processes as one tree, in which equal stacks are one node. */
#ifndef VS_EXPORTERS_HTML_STACK_TABLE_H
#define VS_EXPORTERS_HTML_STACK_TABLE_H

#include <jansson.h>

#include "history/symbols.h"

typedef struct {
  vs_map file_numbers;
  vs_map frame_numbers;
  vs_map node_numbers;
  json_t *files;
  json_t
      *frames; /* [file, name, line, flags]: 1 if native, 2 if the user's, and 4 * its interest. */
  json_t *nodes; /* The parent and the frame of each in turn, from VS_FIRST_STACK on. */
} vs_stack_table;

vs_stack_table vs_stack_table_begin(void);

/* Adds the stacks that are the map's keys. Returns each one's id and its node, in turn. */
json_t *vs_stack_table_add(vs_stack_table *table, const vs_symbols *symbols, const vs_map *stacks);

/* Frees it. */
json_t *vs_stack_table_finish(vs_stack_table *table);

#endif
