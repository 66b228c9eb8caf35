/* The bytes of a snapshot file, gzipped or not, through a small window: files reach many gigabytes.
 */
#ifndef VS_EXPORTERS_PYTORCH_INPUT_H
#define VS_EXPORTERS_PYTORCH_INPUT_H

#include "base/memory.h"

typedef struct {
  int descriptor; /* Read from where it stands, and left open. It may be a pipe. */
  /* May be NULL. The total is 0 if unknown. */
  void (*on_progress)(const void *context, uint64_t done_bytes, uint64_t total_bytes);
  const void *context;
} vs_pickle_source;

typedef struct {
  const uint8_t *at;
  const uint8_t *end;
  uint64_t read_bytes; /* Up to `end`, after gzip is undone. */
  uint8_t *window;
  size_t window_bytes;
  struct gzFile_s *file;
  const vs_pickle_source *source;
  uint64_t file_bytes;
} vs_input;

int vs_input_open(vs_input *input, const vs_pickle_source *source);
void vs_input_close(vs_input *input);

/* Reads until `size` bytes lie at `at`, or the file ends. */
int vs_input_fill(vs_input *input, size_t size);

int vs_input_refill(vs_input *input, size_t size);

/* The same, but the file's end is an error. */
static inline int vs_input_need(vs_input *input, size_t size) {
  return (size_t)(input->end - input->at) >= size ? VS_OK : vs_input_refill(input, size);
}

/* Reads what is left of a gzip stream, whose checksum comes last. */
int vs_input_finish(vs_input *input);

#endif
