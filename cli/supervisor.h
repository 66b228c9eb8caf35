/* Being a job's parent without changing how it behaves, as a container's first process must. */
#ifndef VS_CLI_SUPERVISOR_H
#define VS_CLI_SUPERVISOR_H

#include <stdbool.h>

typedef struct {
  int wait_status;
  bool began;
  bool lost_data; /* An uploader gave up, or had to be left behind. */
  bool spooled_data;
  bool lost_uploader;
} vs_outcome;

/* Runs the command, passes signals on, reaps orphans, and then waits for its uploaders. `argv` is
 * this program's own. */
int vs_supervise(char **command, char **argv, vs_outcome *outcome);

/* Returns the job's exit status, or ends this process with the signal that ended the job. */
int vs_supervisor_pass_on(const vs_outcome *outcome);

#endif
