/* What a client shows to the aggregator, and what it expects of it. */
#ifndef VS_RPC_CREDENTIALS_H
#define VS_RPC_CREDENTIALS_H

#include "base/memory.h"

/* Any text may be NULL. The last four are files, which are read at each connection. */
typedef struct {
  bool tls;
  const char *token;
  const char *token_file;
  const char *ca;
  const char *client_cert;
  const char *client_key;
} vs_credentials;

/* Its paths are absolute. */
int vs_credentials_from_environment(vs_arena *arena, vs_credentials *credentials);

typedef struct {
  bool tls;
  const char *authorization; /* NULL with no token. */
  char *ca;
  char *client_cert;
  char *client_key;
} vs_loaded_credentials;

/* No message quotes a token or a key. */
int vs_credentials_load(const vs_credentials *credentials, vs_arena *arena,
                        vs_loaded_credentials *loaded);

#endif
