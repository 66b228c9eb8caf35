/* Walks the calling thread's native stack. It takes no lock of the dynamic loader, so it is safe
 * under an allocator's lock, and it reads nothing outside the thread's stack. Its user serializes
 * calls. */
#ifndef VS_CLIENT_RECORDER_UNWIND_H
#define VS_CLIENT_RECORDER_UNWIND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uintptr_t address; /* Inside the call instruction. */
  uintptr_t top;     /* The frame's memory lies below this. */
} vs_native_frame;

typedef struct {
  const char *path; /* Empty for the executable. */
  uintptr_t bias;   /* Added to the file's addresses. */
  uintptr_t begin;
  uintptr_t end;
  const void *eh_frame_header;
} vs_module;

/* Call this first, with no allocator's lock held. It fails where there can be no native stacks. */
int vs_unwind_prepare(void);

bool vs_unwind_find_module(uintptr_t address, vs_module *module);

/* Innermost first, starting with this function's own frame. */
size_t vs_unwind(vs_native_frame *frames, size_t room);

#endif
