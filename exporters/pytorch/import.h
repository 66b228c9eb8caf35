/* A PyTorch snapshot file as a history: one recording, with a derived baseline. */
#ifndef VS_EXPORTERS_PYTORCH_IMPORT_H
#define VS_EXPORTERS_PYTORCH_IMPORT_H

#include "exporters/pytorch/input.h"
#include "exporters/pytorch/interner.h"
#include "history/history.h"

/* The caller names the job, and frees the history after a success. `symbols`, unless NULL, gets the
 * Symbols in their compressed form. `warning` is set if anything in the file was left out. Both
 * live in the history's arena. */
int vs_pytorch_import(const vs_pickle_source *source, vs_history *history, vs_frames *symbols,
                      const char **warning);

#endif
