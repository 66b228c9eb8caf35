/* This process's part in vramscope: its source, its uploader and its open recording.
 *
 * Commands run under the session's lock, on the caller's thread or, if they come from the
 * aggregator, on the control thread. Only an allocation that fails takes that lock. */
#ifndef VS_CLIENT_SESSION_SESSION_H
#define VS_CLIENT_SESSION_SESSION_H

#include "client/channel/channel.h"

typedef struct {
  pthread_mutex_t lock; /* Covers the rest. */
  const vs_source *source;
  int gpu_count;
  bool finished; /* The source must not be called again. */

  vs_channel *channel; /* NULL until there is an uploader. */
  int channel_descriptor;
  vs_ring layouts;
  uint64_t captures;
  uint64_t flushes;

  uint64_t recording_id; /* 0 while not recording. */
  int64_t stop_at_ms;    /* 0 for never. */

  /* A start that came before the source did. */
  uint64_t armed_id;
  vs_options armed_options;

  struct {
    uint64_t lifetime_peak_bytes;
    int64_t gauge_base_bytes; /* What was requested before the source attached. */
    bool is_calibrated;
    uint64_t sent_allocations;
    bool described;
    vs_card card;
  } gpus[VS_MAX_GPUS];
} vs_session;

/* ---- commands.c. The caller holds the lock, and the session has a channel. ---- */

/* Fills the answer, sends fresh counters and returns the status. */
int vs_command_run(vs_session *session, const vs_message_command *command,
                   vs_message_answer *answer);

/* The first recording, as the source attaches. It leaves the cache and the peak alone. */
int vs_command_start_at_attach(vs_session *session, uint64_t recording_id,
                               const vs_options *options);

/* Has the uploader send all so far. */
void vs_command_send_now(vs_session *session);

/* ---- counters.c. The caller holds the lock, and the session has a source. ---- */

int vs_counters_read(vs_session *session, int gpu, vs_stats *stats);
int vs_counters_reset_peak(vs_session *session, int gpu, vs_stats *before);
bool vs_counters_show_use(const vs_stats *stats);

/* Whether the allocator has ever touched any GPU. */
bool vs_counters_any_use(vs_session *session);
void vs_counters_send(vs_session *session, bool essential);

/* ---- capture.c. The caller holds the lock, and the session has a channel. ---- */

typedef struct {
  uint64_t snapshot_id;
  bool records_after;
  bool known_empty; /* Cut without asking the allocator. */
} vs_capture;

/* Waits, for a while, until the uploader is keeping up. */
int vs_capture_wait_for_room(vs_session *session);

/* Copies the allocator's layout, and sends it with a cut for each GPU. */
int vs_capture_layout(vs_session *session, vs_capture capture);

/* ---- oom.c. The caller does not hold the lock. ---- */

void vs_oom_report(vs_session *session, const vs_source_event *event, uint64_t limit_bytes);

/* ---- external.c ---- */

/* Measures this GPU too, from now on. */
void vs_external_watch(const vs_source *source, int gpu, const vs_card *card);
vs_outside vs_external_read(int gpu);

/* When it returns in time, the source will not be called again. */
void vs_external_finish(int64_t deadline_ms);

/* ---- cache.c ---- */

/* Empties the source's cache on another thread, and waits for a while. */
int vs_cache_empty(const vs_source *source);
void vs_cache_wait_until_idle(int64_t deadline_ms);

/* ---- control.c ---- */

/* Creates the channel, the control thread and the uploader. The caller holds the lock. */
int vs_control_connect(vs_session *session);

/* Has the control thread end the session. False if there is no such thread. */
bool vs_control_finish(int64_t deadline_ms);

/* ---- spawn.c ---- */

/* A detached thread that takes none of the job's signals. */
int vs_spawn_thread(void *(*run)(void *), void *argument, const char *name);
int vs_spawn_uploader(int channel_descriptor, bool is_first);

#endif
