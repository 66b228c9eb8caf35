/* Gives ids to the frames and stacks of a file, and turns them into Symbols. */
#ifndef VS_EXPORTERS_PYTORCH_INTERNER_H
#define VS_EXPORTERS_PYTORCH_INTERNER_H

#include "base/map.h"
#include "proto/wire.h"

/* Compressed messages. */
typedef struct {
  vs_bytes *items;
  size_t count;
} vs_frames;

typedef struct {
  uint32_t parent;
  uint32_t site;
} vs_interned_stack;

/* Zeros, with the arena set, is an empty one. */
typedef struct {
  vs_arena *arena; /* Where the Symbols go. */
  vs_frames symbols;
  vs_map site_ids;
  vs_map node_ids;
  vs_map stack_ids;          /* By the hash of all their sites. */
  vs_interned_stack *stacks; /* By id. */
  size_t stack_capacity;
  vs_arena pending_arena;
  vs_pb_symbols *pending;
  size_t pending_bytes;
} vs_interner;

/* Equal texts must be the same pointer, and last until the interner is finished. */
uint32_t vs_interner_site(vs_interner *interner, const char *filename, const char *name,
                          uint32_t line);

/* The sites are innermost first. */
uint32_t vs_interner_stack(vs_interner *interner, const uint32_t *sites, size_t count);

/* Frees all but the result. */
vs_frames vs_interner_finish(vs_interner *interner);

#endif
