/* The vramscope command. It exits with 0, with 1 for a failure, and with 2 for bad usage. */
#include <malloc.h>
#include <stdio.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/progress.h"

#define QUERY "server selection json "
#define CONTROL QUERY "timeout "
#define STORE "data catalog blobs "
#define RECORDING "enabled context stacks max-entries "
#define FILES                                                                                      \
  "A FILE is a PyTorch memory snapshot, gzipped or not, or a folder with one for each rank. It\n"  \
  "needs no aggregator. With no FILE, the selection is read from the aggregator."

static const vs_command commands[] = {
    {"serve", "", 0, 0,
     STORE "grpc http tokens tls-cert tls-key tls-client-ca insecure allowed-hosts max-processes "
           "retention-age retention-size compact-after leak-min-age auto-record ",
     "run the aggregator", "It prints its addresses once it is ready. Port 0 picks a free one.",
     vs_cli_serve},
    {"run", "-- COMMAND...", 1, SIZE_MAX,
     "server job label " RECORDING "allocator spool spool-size output ",
     "run a job, and record it from its start",
     "The command runs unchanged, with its own output, signals and exit status. --max-entries\n"
     "defaults to 0. With no --server, the job is recorded locally and its report is written to\n"
     "--output, or to vramscope-JOB.html.",
     vs_cli_run},
    {"jobs", "", 0, 0, QUERY, "list jobs", NULL, vs_cli_jobs},
    {"stats", "", 0, 0, QUERY, "show the counters of each process and GPU", NULL, vs_cli_stats},
    {"top", "", 0, 0, "server selection interval once ",
     "watch running processes, the fullest first",
     "Keys: q quits, and h, a, p or j sorts by headroom, allocated, peak or job.", vs_cli_top},
    {"start", "", 0, 0, CONTROL RECORDING "duration keep-cache keep-peak standing ",
     "start recording in running jobs",
     "Each process empties its cache, resets its peak and stores its live blocks first.\n"
     "--max-entries defaults to 100000.",
     vs_cli_start},
    {"stop", "", 0, 0, CONTROL, "store a final snapshot and stop recording", NULL, vs_cli_stop},
    {"snapshot", "", 0, 0, CONTROL "output ", "store a snapshot of running jobs, recording or not",
     "--output also saves it as a PyTorch pickle. It names a folder if several processes match.",
     vs_cli_snapshot},
    {"reset-peak", "", 0, 0, CONTROL, "set peaks to the current use, and show the old ones", NULL,
     vs_cli_reset_peak},
    {"rules", "", 0, 0, QUERY "remove ", "list the standing rules, or remove one",
     "`vramscope start --standing` makes one. Of the selection, only --job counts.", vs_cli_rules},
    {"log", "", 0, 0, QUERY, "show who sent each command", "Of the selection, only --job counts.",
     vs_cli_log},
    {"leaks", "[FILE...]", 0, SIZE_MAX, QUERY, "show memory that keeps growing, the worst first",
     FILES, vs_cli_leaks},
    {"ooms", "[FILE...]", 0, SIZE_MAX, QUERY, "explain each time that memory ran out", FILES,
     vs_cli_ooms},
    {"whatif", "[FILE...]", 0, SIZE_MAX, QUERY "setting capacity ",
     "replay a history under other allocator settings and capacities", FILES, vs_cli_whatif},
    {"recordings", "", 0, 0, QUERY, "list stored recordings and snapshots", NULL,
     vs_cli_recordings},
    {"export", "-o FILE.pickle", 0, 0, "server selection output ",
     "save a stored history as a PyTorch pickle",
     "--output names a folder if several processes match.", vs_cli_export},
    {"import", "FILE...", 1, SIZE_MAX, "server job label json ", "store PyTorch snapshots as a job",
     "Each file becomes a rank. A FILE may also be a folder of them.", vs_cli_import},
    {"report", "[FILE...] -o FILE.html", 0, SIZE_MAX, "server selection output ",
     "write an HTML report that works offline", FILES, vs_cli_report},
    {"summary", "[FILE...]", 0, SIZE_MAX, QUERY,
     "show the peak and final memory of each process and GPU", FILES, vs_cli_summary},
    {"diff", "A B", 2, 2, QUERY "at output ", "show which stacks hold more or less in B than in A",
     "A and B are each a snapshot file, the id of a stored snapshot, or a rank of the job that\n"
     "--job names. --output also writes a report with both.",
     vs_cli_diff},
    {"delete", "", 0, 0, CONTROL, "delete all that is stored of ended processes",
     "It selects every run of a job, unless --run names one.", vs_cli_delete},
    {"deliver", "", 0, 0, "server spool ", "send what ended jobs have left in the spool", NULL,
     vs_cli_deliver},
    {"backup", "-o DIR", 0, 0, STORE "output ",
     "copy a store, in use or not, into a new data folder",
     "To restore it, serve that folder, or migrate it.", vs_cli_backup},
    {"migrate", "", 0, 0, STORE, "copy a data folder into an empty --catalog and its --blobs",
     "Stop the folder's aggregator first. The folder is left as it is.", vs_cli_migrate},
    {"build-adapter", "", 0, 0, "python allocator ", "compile the PyTorch adapter ahead of time",
     "Otherwise a job compiles it on first use. It goes to VRAMSCOPE_CACHE, or ~/.cache/vramscope.",
     vs_cli_build_adapter},
};

static void print_overview(FILE *out) {
  fprintf(out, "vramscope: GPU memory telemetry for a whole cluster\n\nusage: vramscope COMMAND "
               "[flags]\n\n");
  for (size_t i = 0; i < VS_COUNT(commands); i++)
    fprintf(out, "  %-15s%s\n", commands[i].name, commands[i].summary);
  fprintf(out, "\nTry: vramscope run -- python train.py\nMore: vramscope COMMAND --help\n");
}

static const vs_command *find(const char *name) {
  for (size_t i = 0; i < VS_COUNT(commands); i++)
    if (strcmp(name, commands[i].name) == 0) return &commands[i];
  vs_log("there is no command '%s'; `vramscope --help` lists them", name);
  return NULL;
}

static int run(vs_invocation *invocation) {
  const char *name = invocation->command->name;
  int status = vs_flags_parse(invocation, invocation->argv + 2);
  if (status < 0) vs_log("%s; see `vramscope %s --help`", vs_last_error(), name);
  if (status != 0) return status < 0 ? 2 : 0;
  status = invocation->command->run(invocation);
  vs_progress_clear();
  if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
    status = vs_fail_errno("cannot write the output");
  if (status >= 0) return status;
  vs_log("%s", vs_last_error());
  return status == VS_ERR_INVALID ? 2 : 1;
}

int main(int argc, char **argv) {
  /* Each chunk needs a few megabytes for a moment. By default every one would be new pages. */
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  if (argc < 2) {
    print_overview(stderr);
    return 2;
  }
  if (strcmp(argv[1], "--version") == 0) return puts("vramscope " VS_VERSION) < 0;
  bool wants_help =
      strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0;
  if (wants_help && argc == 2) {
    print_overview(stdout);
    return 0;
  }
  vs_invocation invocation = {find(argv[1 + wants_help]), .argv = argv};
  if (!invocation.command) return 2;
  if (wants_help) vs_flags_print_help(invocation.command);
  int exit_status = wants_help ? 0 : run(&invocation);
  vs_arena_free(&invocation.arena);
  return exit_status;
}
