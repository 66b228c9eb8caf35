/* A process's stacks, by id. */
#ifndef VS_HISTORY_SYMBOLS_H
#define VS_HISTORY_SYMBOLS_H

#include "base/map.h"
#include "proto/wire.h"

/* All zeros is an empty table. */
typedef struct {
  vs_arena arena;
  vs_map sites;
  vs_map stacks;
} vs_symbols;

/* Takes a compressed Symbols. */
int vs_symbols_add(vs_symbols *symbols, vs_bytes frame);
void vs_symbols_free(vs_symbols *symbols);

/* Walks a stack's frames from the innermost. Set the first two members, and zero the rest. */
typedef struct {
  const vs_symbols *symbols;
  uint32_t stack;
  const vs_pb_site *site;
  size_t next_frame;
  size_t depth;
} vs_frame_cursor;

/* NULL at the end. A reserved id has no frames, and what was never defined is one frame, "??".
 * The same frame of the same site is always the same pointer. */
const vs_pb_frame *vs_symbols_next(vs_frame_cursor *cursor);

/* Whether the frame is the job's own code, and not an installed library's or the runtime's. */
bool vs_symbols_is_users(const vs_pb_frame *frame);

/* The innermost such frame, or NULL. */
const vs_pb_frame *vs_symbols_user_frame(const vs_symbols *symbols, uint32_t stack);

/* What a reserved id stands for, in words, or NULL for any other. */
const char *vs_symbols_label(uint32_t stack);

#endif
