/* Immutable files, each holding the zstd frames of one commit.
 *
 * Format 1: the 8 bytes "VSBLOB1\n", then the frames end to end. The catalog knows where each one
 * is. A blob's name is random, and its first two digits are its folder. */
#ifndef VS_SERVER_STORE_BLOBS_H
#define VS_SERVER_STORE_BLOBS_H

#include "base/memory.h"

/* A blob being put together. Its parts must last until it is written. */
typedef struct {
  vs_id name;
  vs_bytes *parts;
  size_t part_count;
  uint64_t size_bytes;
} vs_blob;

vs_blob vs_blob_begin(void);

/* Returns the part's offset. */
uint64_t vs_blob_add(vs_blob *blob, vs_arena *arena, vs_bytes part);

/* Durable when it returns. A blob with no parts is not written. */
int vs_blobs_write(const char *folder, const vs_blob *blob);

/* VS_ERR_CORRUPT if the bytes are gone for good, and VS_ERR_IO if they may be there later. */
int vs_blobs_read(const char *folder, const char *name, uint64_t offset, size_t size_bytes,
                  vs_arena *arena, vs_bytes *part);
void vs_blobs_remove(const char *folder, const char *name);

#endif
