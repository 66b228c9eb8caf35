/* Files that appear whole or not at all, and folders. */
#ifndef VS_BASE_FILE_H
#define VS_BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/memory.h"

/* How the name of a file that is still being written begins. */
#define VS_PART_PREFIX ".vramscope-"

typedef struct {
  FILE *stream;
  char path[PATH_MAX];
  char
      temporary[PATH_MAX]; /* Empty if the path is a device or a pipe, which is written in place. */
} vs_new_file;

/* Write to file->stream, then commit or abandon. A commit reports any write error. */
int vs_file_begin(vs_new_file *file, const char *path);
int vs_file_commit(vs_new_file *file);
void vs_file_abandon(vs_new_file *file);

/* Commits if the status is good, and otherwise abandons. Returns the outcome. */
int vs_file_end(vs_new_file *file, int status);

const char *vs_temporary_folder(void);

/* A nameless file in the folder, which goes when it is closed. */
int vs_file_scratch(const char *folder, FILE **stream);

/* Maps the whole file, which may then be closed. The name is for the error. */
int vs_file_map(int descriptor, const char *name, vs_bytes *contents);
void vs_file_unmap(vs_bytes contents);

int vs_path(char path[PATH_MAX], const char *format, ...) VS_PRINTF(2);
bool vs_is_folder(const char *path);

/* It follows no link, since a Secret's files are links that get replaced. */
char *vs_absolute_path(vs_arena *arena, const char *path);

/* Makes its parents too. */
int vs_folder_make(const char *path);

/* Makes the folder's entries durable. */
int vs_folder_sync(const char *path);
void vs_folder_remove(const char *path);

/* Fails if writing so much would leave the folder's disk less than the reserve, or on a small disk,
 * less than a tenth. */
int vs_folder_check_room(const char *path, uint64_t size_bytes, uint64_t reserve_bytes);

/* Reads a small file whole. A NUL follows its bytes. */
int vs_file_read(const char *path, size_t most_bytes, vs_arena *arena, vs_bytes *contents);

/* The same, less any byte order mark. */
int vs_file_read_text(const char *path, size_t most_bytes, vs_arena *arena, char **text);

#endif
