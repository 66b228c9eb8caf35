/* Selectors: from text, and against processes. */
#ifndef VS_PROTO_SELECTOR_H
#define VS_PROTO_SELECTOR_H

#include "proto/wire.h"

/* The key is a selection flag's name, such as "job" or "rank". VS_ERR_NOT_FOUND for any other. */
int vs_selector_set(vs_arena *arena, vs_pb_selector *selector, const char *key, const char *value);

/* A pattern matches a name that equals it, even one with brackets. An empty one matches all. */
bool vs_selector_name_matches(const char *pattern, const char *name);
bool vs_selector_is_glob(const char *pattern);

/* A glob that matches this name and no other. */
char *vs_selector_escape(vs_arena *arena, const char *name);

/* Leaves out what only the store knows: recordings, snapshots and which run is the latest. */
bool vs_selector_matches(const vs_pb_selector *selector, const vs_pb_process *process);
bool vs_selector_is_empty(const vs_pb_selector *selector);

/* As the command line's flags. */
char *vs_selector_text(vs_arena *arena, const vs_pb_selector *selector);

#endif
