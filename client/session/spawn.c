/* Starting our threads and the uploader, unseen by the job.
 *
 * The uploader must not be the job's child: the job would get a SIGCHLD for it, and its wait()
 * calls would find it. Nor may the job be forked, which copies its page tables and runs its fork
 * handlers. So a go-between, which shares the job's memory and has no exit signal, spawns it and
 * exits. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "client/session/session.h"

enum { GO_BETWEEN_STACK_BYTES = 256 * 1024 };

typedef struct {
  char path[PATH_MAX + sizeof "/../libexec/" VS_UPLOADER_NAME];
  char **environment;
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  int error;
} launch;

static char library_folder[PATH_MAX];

/* At load time, since the library's path may be relative to a folder that the job then leaves. */
__attribute__((constructor)) static void find_library_folder(void) {
  Dl_info library;
  if (dladdr(library_folder, &library) && realpath(library.dli_fname, library_folder))
    *strrchr(library_folder, '/') = '\0';
}

static sigset_t block_signals(void) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return before;
}

int vs_spawn_thread(void *(*run)(void *), void *argument, const char *name) {
  sigset_t before = block_signals();
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) return vs_fail(VS_ERR_UNAVAILABLE, "cannot start a thread: %s", strerror(error));
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return VS_OK;
}

/* The job's environment, less what would load the job's libraries into the uploader. */
static char **clean_environment(void) {
  size_t count = 0;
  while (environ && environ[count]) count++;
  char **kept = calloc(count + 1, sizeof *kept);
  for (size_t from = 0, to = 0; kept && from < count; from++)
    if (!vs_text_starts_with(environ[from], "LD_")) kept[to++] = environ[from];
  return kept;
}

static int describe_launch(launch *plan, int descriptor) {
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_setsigmask(&plan->attributes, &none);
  posix_spawnattr_setsigdefault(&plan->attributes, &all);
  posix_spawnattr_setflags(&plan->attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  int error = posix_spawn_file_actions_adddup2(&plan->files, descriptor, VS_CHANNEL_DESCRIPTOR);
  for (int standard = 0; standard < 3 && !error; standard++)
    error = posix_spawn_file_actions_addopen(&plan->files, standard, "/dev/null", O_RDWR, 0);
  return error;
}

static int go_between(void *argument) {
  launch *plan = argument;
  pid_t uploader;
  plan->error = posix_spawn(&uploader, plan->path, &plan->files, &plan->attributes,
                            (char *[]){VS_UPLOADER_NAME, NULL}, plan->environment);
  return 0;
}

/* This thread sleeps until the go-between has exited, so they can share thread-local storage. */
static int run_go_between(launch *plan) {
  char *stack = malloc(GO_BETWEEN_STACK_BYTES);
  if (!stack) return ENOMEM;
  sigset_t before = block_signals();
  pid_t child = clone(go_between, stack + GO_BETWEEN_STACK_BYTES, CLONE_VM | CLONE_VFORK, plan);
  int error = child < 0 ? errno : plan->error;
  if (child > 0) waitpid(child, NULL, (int)__WCLONE);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  free(stack);
  return error;
}

int vs_spawn_uploader(int channel_descriptor) {
  launch plan = {.environment = clean_environment()};
  snprintf(plan.path, sizeof plan.path, "%s/../libexec/" VS_UPLOADER_NAME, library_folder);
  posix_spawn_file_actions_init(&plan.files);
  posix_spawnattr_init(&plan.attributes);
  int error = plan.environment ? describe_launch(&plan, channel_descriptor) : ENOMEM;
  if (!error) error = run_go_between(&plan);
  posix_spawnattr_destroy(&plan.attributes);
  posix_spawn_file_actions_destroy(&plan.files);
  free(plan.environment);
  return error ? vs_fail(VS_ERR_UNAVAILABLE, "cannot start %s: %s", plan.path, strerror(error))
               : VS_OK;
}
