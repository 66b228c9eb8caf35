/* With the adapter's frames.c, a library that shows a test what that reads. */
#include <stdio.h>

#include "frames.h"

enum { ROOM = 256 };

/* One line a frame, after a first with the fingerprint. An anchor must lie above this C frame. */
VS_API const char *probe(void) {
  static vs_script_frame frames[ROOM];
  static vs_script_site site;
  static char text[ROOM * sizeof site];
  static int prepared;
  if (!prepared++) vs_python_prepare();
  int size = sprintf(text, "%llu", (unsigned long long)vs_python_fingerprint());
  size_t count = vs_python_frames(frames, ROOM);
  uintptr_t floor = (uintptr_t)__builtin_frame_address(0);
  for (size_t i = 0; i < count; i++) {
    vs_python_describe(&frames[i], &site);
    bool is_anchored = frames[i].anchor >= floor && frames[i].anchor - floor < 1 << 20;
    size += sprintf(text + size, "\n%s:%u:%s%s", site.filename, site.line, site.name,
                    is_anchored ? "" : " adrift");
    floor = frames[i].anchor;
  }
  return text;
}
