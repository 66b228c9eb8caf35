/* One piece of work on another core, while this thread does the next. */
#ifndef VS_BASE_BACKGROUND_H
#define VS_BASE_BACKGROUND_H

#include <pthread.h>
#include <stdbool.h>

/* All zeros is an idle one. */
typedef struct {
  pthread_t thread;
  bool is_running;
} vs_background;

/* Work that is not `large`, or that gets no thread, is done at once. */
static inline void vs_background_start(vs_background *background, void *(*work)(void *),
                                       void *argument, bool large) {
  background->is_running = large && pthread_create(&background->thread, NULL, work, argument) == 0;
  if (!background->is_running) work(argument);
}

static inline void vs_background_wait(vs_background *background) {
  if (background->is_running) pthread_join(background->thread, NULL);
  background->is_running = false;
}

#endif
