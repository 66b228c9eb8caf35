/* The command line's calls to the aggregator. */
#ifndef VS_CLI_REMOTE_H
#define VS_CLI_REMOTE_H

#include <stdio.h>

#include "cli/flags.h"
#include "rpc/client.h"

vs_credentials vs_remote_credentials(const vs_invocation *invocation);

/* The client for --server. It is opened on first use. */
int vs_remote_client(vs_invocation *invocation, vs_rpc_client **client);

/* `response` points to a pointer of that type. */
int vs_remote_call(vs_invocation *invocation, const char *method, int64_t timeout_ms,
                   const void *request, const ProtobufCMessageDescriptor *type, vs_arena *arena,
                   void *response);

/* "USER@HOST", for the log of commands. */
char *vs_remote_sender(vs_arena *arena);

/* A query on the command line's selection. */
int vs_remote_query(vs_invocation *invocation, const char *method,
                    const ProtobufCMessageDescriptor *type, vs_arena *arena, void *response);

/* Both print any warning that comes with the file. The name is for the progress line. */
int vs_remote_download(vs_invocation *invocation, vs_pb_selector *selector,
                       Vramscope__V1__Format format, const char *name, FILE *out);
int vs_remote_save(vs_invocation *invocation, vs_pb_selector *selector,
                   Vramscope__V1__Format format, const char *path);

/* Where a process's pickle goes: to --output, or if it is one of several, into that folder. */
int vs_remote_pickle_path(vs_invocation *invocation, const vs_pb_process *process, bool is_alone,
                          const char **path);

/* The name with all but letters, digits and a few marks replaced, and cut to fit a file name. */
char *vs_remote_file_name(vs_arena *arena, const char *name);

#endif
