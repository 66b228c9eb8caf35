/* The aggregator. */
#ifndef VS_SERVER_SERVE_H
#define VS_SERVER_SERVE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  const char *data_folder;
  const char *grpc_address; /* HOST:PORT or unix:PATH. */
  const char *http_address; /* HOST:PORT, or "off". */
  bool insecure;            /* May listen beyond loopback. */
  uint64_t leak_min_age_ms;
  bool auto_record; /* Records a process whose counters suggest a leak. */
} vs_serve_options;

/* Prints its addresses on standard output, and returns after SIGINT or SIGTERM. Once a process. */
int vs_serve(const vs_serve_options *options);

#endif
