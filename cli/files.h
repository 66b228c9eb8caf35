/* Snapshot files that are named on the command line. */
#ifndef VS_CLI_FILES_H
#define VS_CLI_FILES_H

#include "cli/flags.h"
#include "exporters/pytorch/import.h"

typedef struct {
  const char *path;
  const char *name; /* What results show as the job. */
  uint32_t rank;
  const char *label; /* The value of the label "file", or NULL. */
} vs_snapshot_file;

typedef struct {
  vs_snapshot_file *items;
  size_t count;
} vs_files;

/* The operands, with each folder replaced by its files. Ranks come from their names if all of those
 * have different numbers, and otherwise from their order. --rank, if given, keeps only those. */
int vs_files_list(vs_invocation *invocation, vs_files *files);

/* The history needs freeing only after a success. `symbols` is as for vs_pytorch_import(). */
int vs_files_read(const vs_snapshot_file *file, vs_history *history, vs_frames *symbols);

int vs_files_write_report(const vs_files *files, const char *path);

#endif
