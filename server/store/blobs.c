#include "server/store/blobs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"

static const char header[] = "VSBLOB1\n";

vs_blob vs_blob_begin(void) {
  return (vs_blob){vs_id_of(vs_random()), .size_bytes = strlen(header)};
}

uint64_t vs_blob_add(vs_blob *blob, vs_arena *arena, vs_bytes part) {
  VS_APPEND(arena, blob->parts, blob->part_count, part);
  blob->size_bytes += part.size;
  return blob->size_bytes - part.size;
}

static int path_of(char path[PATH_MAX], const char *folder, const char *name) {
  return vs_path(path, "%s/%.2s/%s", folder, name, name);
}

int vs_blobs_write(const char *folder, const vs_blob *blob) {
  if (blob->part_count == 0) return VS_OK;
  char shard[PATH_MAX];
  char path[PATH_MAX];
  VS_TRY(vs_path(shard, "%s/%.2s", folder, blob->name.text));
  VS_TRY(path_of(path, folder, blob->name.text));
  if (!vs_is_folder(shard)) {
    VS_TRY(vs_folder_make(shard));
    VS_TRY(vs_folder_sync(folder));
  }
  vs_new_file file;
  VS_TRY(vs_file_begin(&file, path));
  fputs(header, file.stream);
  for (size_t i = 0; i < blob->part_count; i++)
    fwrite(blob->parts[i].data, 1, blob->parts[i].size, file.stream);
  VS_TRY(vs_file_commit(&file));
  return vs_folder_sync(shard);
}

int vs_blobs_read(const char *folder, const char *name, uint64_t offset, size_t size_bytes,
                  vs_arena *arena, vs_bytes *part) {
  char path[PATH_MAX];
  VS_TRY(path_of(path, folder, name));
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0 && errno == ENOENT) return vs_fail(VS_ERR_CORRUPT, "%s is missing", path);
  if (file < 0) return vs_fail_errno("cannot read %s", path);
  uint8_t *data = vs_arena_alloc(arena, size_bytes, 1);
  ssize_t size = pread(file, data, size_bytes, (off_t)offset);
  int status = size < 0 ? vs_fail_errno("cannot read %s", path) : VS_OK;
  close(file);
  VS_TRY(status);
  if ((size_t)size < size_bytes) return vs_fail(VS_ERR_CORRUPT, "%s is cut short", path);
  *part = (vs_bytes){data, size_bytes};
  return VS_OK;
}

void vs_blobs_remove(const char *folder, const char *name) {
  char path[PATH_MAX];
  if (path_of(path, folder, name) == VS_OK) unlink(path);
}
