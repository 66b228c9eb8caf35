#include "exporters/prometheus/metrics.h"

#include <inttypes.h>
#include <stdlib.h>

#define COUNTER(member) offsetof(vs_pb_counters, member)

static const struct {
  const char *name;
  size_t offset;
  const char *help;
} metrics[] = {
    {"allocated_bytes", COUNTER(allocated_bytes), "Size of the blocks that the program holds."},
    {"requested_bytes", COUNTER(requested_bytes), "What the program asked for, before rounding."},
    {"active_bytes", COUNTER(active_bytes),
     "Allocated bytes, plus frees that wait for another stream."},
    {"reserved_bytes", COUNTER(reserved_bytes), "Memory that the allocator holds from the driver."},
    {"peak_allocated_bytes", COUNTER(peak_allocated_bytes),
     "Highest allocated bytes since the last reset."},
    {"lifetime_peak_allocated_bytes", COUNTER(lifetime_peak_allocated_bytes),
     "Highest allocated bytes ever seen. A lower bound if the job resets its own peak."},
    {"capacity_bytes", COUNTER(capacity_bytes), "Memory of the GPU."},
    {"allocations_total", COUNTER(allocations), "Allocations."},
    {"allocation_retries_total", COUNTER(retries), "Times that the cache was freed to make room."},
    {"ooms_total", COUNTER(ooms), "Allocations that failed for lack of memory."},
    {"events_total", COUNTER(events), "Events recorded."},
    {"dropped_events_total", COUNTER(dropped_events),
     "Events lost because the job's buffer was full."},
};

static int compare_labels(const vs_pb_stats *a, const vs_pb_stats *b) {
  int order = vs_pb_process_compare(a->process, b->process);
  return order ? order : VS_ORDER(a->counters->gpu, b->counters->gpu);
}

static int compare_rows(const void *a, const void *b) {
  const vs_pb_stats *first = *(vs_pb_stats *const *)a;
  const vs_pb_stats *second = *(vs_pb_stats *const *)b;
  int order = compare_labels(first, second);
  return order ? order : VS_ORDER(second->process->started_us, first->process->started_us);
}

static const char *escape(vs_arena *arena, const char *text) {
  char *escaped = vs_arena_alloc(arena, 2, strlen(text) + 1);
  for (char *to = escaped; *text; text++) {
    if (strchr("\\\"\n", *text)) *to++ = '\\';
    *to++ = (char)(*text == '\n' ? 'n' : *text);
  }
  return escaped;
}

static const char *labels_of(vs_arena *arena, const vs_pb_stats *row) {
  const vs_pb_process *process = row->process;
  return vs_arena_format(
      arena, "{job_name=\"%s\",rank=\"%u\",host=\"%s\",pid=\"%u\",gpu=\"%u\",UUID=\"%s\"}",
      escape(arena, process->job), process->rank, escape(arena, process->host), process->pid,
      row->counters->gpu, escape(arena, row->counters->uuid));
}

static void write_heading(FILE *out, const char *name, const char *help) {
  fprintf(out, "# HELP vramscope_%s %s\n# TYPE vramscope_%s %s\n", name, help, name,
          strstr(name, "_total") ? "counter" : "gauge");
}

static void write_sample(FILE *out, const char *name, const char *labels, uint64_t value) {
  if (labels) fprintf(out, "vramscope_%s%s %" PRIu64 "\n", name, labels, value);
}

void vs_metrics_write(vs_pb_get_stats_response *response, FILE *out) {
  vs_pb_stats **rows = response->stats;
  size_t count = response->n_stats;
  if (count) qsort(rows, count, sizeof(vs_pb_stats *), compare_rows);
  vs_arena arena = {0};
  const char **labels = vs_arena_alloc(&arena, count, sizeof *labels);
  for (size_t i = 0; i < count; i++)
    if (i == 0 || compare_labels(rows[i], rows[i - 1]) != 0) labels[i] = labels_of(&arena, rows[i]);

  for (size_t m = 0; m < VS_COUNT(metrics); m++) {
    write_heading(out, metrics[m].name, metrics[m].help);
    for (size_t i = 0; i < count; i++)
      write_sample(out, metrics[m].name, labels[i],
                   *(const uint64_t *)((const char *)rows[i]->counters + metrics[m].offset));
  }
  write_heading(out, "connected", "1 while the process runs and reaches the aggregator.");
  for (size_t i = 0; i < count; i++)
    write_sample(out, "connected", labels[i], (uint64_t)rows[i]->connected);
  write_heading(out, "recording", "1 while the process records events.");
  for (size_t i = 0; i < count; i++)
    write_sample(out, "recording", labels[i], (uint64_t)rows[i]->recording);
  write_heading(out, "build_info", "The aggregator's version.");
  write_sample(out, "build_info", "{version=\"" VS_VERSION "\"}", 1);
  vs_arena_free(&arena);
}
