#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include <vramscope.h>

#include "base/clock.h"
#include "base/text.h"

enum { REDRAW_MS = 100, NAME_BYTES = 48 };

static int64_t next_ms;
static bool is_shown;

void vs_progress_show(const char *verb, const char *name, uint64_t done_bytes,
                      uint64_t total_bytes) {
  if (vs_now_ms() < next_ms) return;
  next_ms = vs_now_ms() + REDRAW_MS;
  if (!isatty(STDERR_FILENO)) return;
  char shown[NAME_BYTES];
  vs_text_copy(shown, sizeof shown, name);
  vs_text_make_printable(shown);
  fprintf(stderr, "\r\033[K%s %s", verb, shown);
  char size[VS_FORMAT_BYTES_SIZE];
  if (total_bytes)
    fprintf(stderr, ": %d%%", (int)(100 * (double)done_bytes / (double)total_bytes));
  else if (done_bytes)
    fprintf(stderr, ": %s", vs_format_bytes(done_bytes, size));
  is_shown = true;
}

void vs_progress_clear(void) {
  if (is_shown) fputs("\r\033[K", stderr);
  is_shown = false;
  next_ms = 0;
}
