/* A snapshot's objects, in any of PyTorch's schemas since 2.0, as one form. */
#ifndef VS_EXPORTERS_PYTORCH_SCHEMA_H
#define VS_EXPORTERS_PYTORCH_SCHEMA_H

#include "base/limits.h"
#include "exporters/pytorch/objects.h"

typedef struct {
  vs_pb_layout *layout; /* Never NULL. A live block with no frames has VS_STACK_BEFORE_RECORDING. */
  vs_items trace;       /* Condensed events. */
  uint64_t missing_events; /* What an export of ours says is missing. */
  bool has_gaps;
} vs_file_gpu;

typedef struct {
  vs_file_gpu gpus[VS_MAX_GPUS];
  vs_pb_mark **marks; /* In the file's order. Their `event` is not set. */
  size_t mark_count;
  const char *host; /* Only an export of ours has these two. */
  uint32_t pid;
} vs_file_contents;

/* The contents live in the objects' arena. */
int vs_schema_read(vs_objects *objects, vs_object root, vs_file_contents *contents);

#endif
