/* The report: the viewer and its data, in one file. Histories are added one at a time, so only one
 * need be in memory. */
#ifndef VS_EXPORTERS_HTML_REPORT_H
#define VS_EXPORTERS_HTML_REPORT_H

#include <stdio.h>

#include "history/history.h"

typedef struct vs_report vs_report;

/* The size budgets are shared among about so many tracks. A served report holds little detail, and
 * fetches the rest from the aggregator. */
vs_report *vs_report_begin(FILE *out, size_t expected_tracks, bool is_served);
void vs_report_add(vs_report *report, const vs_history *history);

/* Frees it. Returns what keeps the figures from being exact, in the arena, or NULL. */
const char *vs_report_end(vs_report *report, const vs_pb_findings *findings, const vs_pb_ooms *ooms,
                          vs_arena *arena);

/* What a served report fetches. */
int vs_report_write_detail(const vs_history *history, const vs_pb_detail *detail, FILE *out);

#endif
