#include "base/clock.h"

#include <errno.h>

static int64_t read_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t vs_now_ns(void) {
  return read_ns(CLOCK_MONOTONIC);
}

int64_t vs_now_ms(void) {
  return vs_now_ns() / 1000000;
}

int64_t vs_wall_us(void) {
  return read_ns(CLOCK_REALTIME) / 1000;
}

struct timespec vs_timespec_of_ms(int64_t ms) {
  return (struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000};
}

void vs_sleep_ms(int64_t duration_ms) {
  struct timespec left = vs_timespec_of_ms(duration_ms);
  while (nanosleep(&left, &left) < 0 && errno == EINTR) continue;
}

bool vs_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms) {
  struct timespec deadline = vs_timespec_of_ms(deadline_ms);
  return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline) != ETIMEDOUT;
}
