/* The source's counters, with a lifetime peak on top. */
#include "base/error.h"
#include "base/numbers.h"
#include "client/recorder/recorder.h"
#include "client/session/session.h"

static void track_lifetime_peak(vs_session *session, int gpu, vs_stats *stats) {
  uint64_t *peak = &session->gpus[gpu].lifetime_peak_bytes;
  vs_raise_to(peak, VS_MAX(stats->lifetime_peak_allocated_bytes, stats->peak_allocated_bytes));
  stats->lifetime_peak_allocated_bytes = *peak;
}

int vs_counters_read(vs_session *session, int gpu, vs_stats *stats) {
  *stats = (vs_stats){0};
  VS_TRY(session->source->get_stats(gpu, stats));
  track_lifetime_peak(session, gpu, stats);
  return VS_OK;
}

int vs_counters_reset_peak(vs_session *session, int gpu, vs_stats *before) {
  *before = (vs_stats){0};
  VS_TRY(session->source->reset_peak(gpu, before));
  track_lifetime_peak(session, gpu, before);
  return VS_OK;
}

bool vs_counters_show_use(const vs_stats *stats) {
  return stats->lifetime_peak_allocated_bytes || stats->reserved_bytes || stats->ooms;
}

bool vs_counters_any_use(vs_session *session) {
  vs_stats stats;
  for (int gpu = 0; gpu < session->gpu_count; gpu++)
    if (vs_counters_read(session, gpu, &stats) < 0 || vs_counters_show_use(&stats)) return true;
  return false;
}

void vs_counters_send(vs_session *session, bool essential) {
  for (int gpu = 0; gpu < session->gpu_count; gpu++) {
    vs_message_counters counters = {.gpu = (uint32_t)gpu};
    if (vs_counters_read(session, gpu, &counters.stats) < 0) continue;
    if (!session->gpus[gpu].described) {
      if (!vs_counters_show_use(&counters.stats)) continue;
      session->gpus[gpu].card = vs_driver_describe(gpu);
      session->gpus[gpu].described = true;
    }
    counters.card = session->gpus[gpu].card;
    vs_recorder_send(VS_MESSAGE_COUNTERS, &counters, sizeof counters, essential);
  }
}
