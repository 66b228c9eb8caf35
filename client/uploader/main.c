/* The uploader: one process beside each job process, started by libvramscope.
 *
 *   rings -> drain -> encoder -> outbox -> link -> aggregator
 *
 * Each stage waits when the next is full. So a slow or absent aggregator fills the ring at last,
 * and the job drops and counts events. The exit status is a vs_delivery. */
#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/error.h"
#include "client/uploader/drain.h"
#include "client/uploader/encoder.h"
#include "client/uploader/link.h"
#include "client/uploader/outbox.h"

/* A pipe, socket or GPU handle of the job must close when the job ends. */
static void close_inherited_files(void) {
  DIR *open_files = opendir("/proc/self/fd");
  for (const struct dirent *entry; open_files && (entry = readdir(open_files));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    if (descriptor > STDERR_FILENO && descriptor != dirfd(open_files)) close(descriptor);
  }
  if (open_files) closedir(open_files);
}

static void *run_drain(void *channel) {
  vs_drain_run(channel);
  return NULL;
}

static void *run_encoder(void *channel) {
  vs_encoder_run(channel);
  return NULL;
}

static void *run_link(void *channel) {
  vs_link_run(channel);
}

int main(void) {
  vs_channel *channel;
  if (vs_channel_open(VS_CHANNEL_DESCRIPTOR, &channel) < 0) {
    vs_log("%s", vs_last_error());
    return 2;
  }
  pthread_mutex_lock(&channel->uploader_alive);
  close_inherited_files();
  /* A scheduler that signals every process of a job should not cost us that job's last events. */
  static const int ignored[] = {SIGPIPE, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
  for (size_t i = 0; i < VS_COUNT(ignored); i++) signal(ignored[i], SIG_IGN);
  /* libdw would download debug files. */
  unsetenv("DEBUGINFOD_URLS");
  vs_link_prepare(channel);
  if (chdir("/") < 0) return 1;

  void *(*const stages[])(void *) = {run_drain, run_encoder, run_link};
  for (size_t i = 0; i < VS_COUNT(stages); i++) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, stages[i], channel) != 0) _exit(1);
    pthread_detach(thread);
  }
  vs_channel_wait_for_end(channel);
  prctl(PR_SET_NAME, VS_UPLOADER_DRAINING_NAME);
  vs_drain_job_ended(channel);
  _exit((int)vs_outbox_finish());
}
