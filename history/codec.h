/* Messages as zstd frames: the form in which chunks, symbols and checkpoints travel and rest. */
#ifndef VS_HISTORY_CODEC_H
#define VS_HISTORY_CODEC_H

#include "proto/wire.h"

vs_bytes vs_codec_compress_bytes(vs_arena *arena, vs_bytes bytes);
vs_bytes vs_codec_compress(vs_arena *arena, const void *message);

/* What the frame's header says, or 0 if it would be refused. */
uint64_t vs_codec_expanded_bytes(vs_bytes frame);

/* Each returns NULL, with the error set, unless the frame is whole and its message well formed. */
vs_pb_chunk *vs_codec_expand_chunk(vs_arena *arena, vs_bytes frame);
vs_pb_symbols *vs_codec_expand_symbols(vs_arena *arena, vs_bytes frame);
vs_pb_checkpoint *vs_codec_expand_checkpoint(vs_arena *arena, vs_bytes frame);

#endif
