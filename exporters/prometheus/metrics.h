/* Counters in Prometheus's text format. */
#ifndef VS_EXPORTERS_PROMETHEUS_METRICS_H
#define VS_EXPORTERS_PROMETHEUS_METRICS_H

#include <stdio.h>

#include "proto/wire.h"

/* Sorts the rows. Of two with the same labels, as after a pid is reused, the newer process's stays.
 */
void vs_metrics_write(vs_pb_get_stats_response *rows, FILE *out);

#endif
