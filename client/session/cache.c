/* Emptying a cache synchronizes the device, which takes as long as the job's kernels do, and in
 * PyTorch it can wait for the GIL. So it has a thread of its own, which may be left behind. */
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "client/session/session.h"

static struct {
  pthread_mutex_t lock; /* Covers the rest. */
  pthread_cond_t ended;
  bool running;
  int status;
  char error[VS_MAX_NOTE_BYTES + 1];
} emptier = {.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void *empty(void *argument) {
  const vs_source *source = argument;
  vs_driver_relax_capture();
  int status = source->empty_cache();
  pthread_mutex_lock(&emptier.lock);
  emptier.running = false;
  emptier.status = status;
  vs_text_copy(emptier.error, sizeof emptier.error, vs_last_error());
  pthread_cond_broadcast(&emptier.ended);
  pthread_mutex_unlock(&emptier.lock);
  return NULL;
}

static void wait_locked(int64_t deadline_ms) {
  while (emptier.running && vs_cond_wait_until(&emptier.ended, &emptier.lock, deadline_ms))
    continue;
}

static int empty_locked(const vs_source *source) {
  if (!emptier.running) VS_TRY(vs_spawn_thread(empty, (void *)source, "vramscope-cache"));
  emptier.running = true;
  wait_locked(vs_now_ms() + VS_EMPTY_CACHE_TIMEOUT_MS);
  if (emptier.running)
    return vs_fail(VS_ERR_TIMEOUT, "it is taking over %d ms, and goes on in the background",
                   VS_EMPTY_CACHE_TIMEOUT_MS);
  return emptier.status < 0 ? vs_fail(emptier.status, "%s", emptier.error) : VS_OK;
}

int vs_cache_empty(const vs_source *source) {
  pthread_mutex_lock(&emptier.lock);
  int status = empty_locked(source);
  pthread_mutex_unlock(&emptier.lock);
  return status;
}

void vs_cache_wait_until_idle(int64_t deadline_ms) {
  pthread_mutex_lock(&emptier.lock);
  wait_locked(deadline_ms);
  pthread_mutex_unlock(&emptier.lock);
}
