/* The command line: every flag, its variable and its help, in one table. */
#ifndef VS_CLI_FLAGS_H
#define VS_CLI_FLAGS_H

#include "proto/wire.h"

typedef struct vs_invocation vs_invocation;

typedef struct {
  const char *name;
  const char *operands; /* For the usage line. */
  size_t least_operands;
  size_t most_operands;
  const char *flags; /* Names, each followed by a space. "selection " stands for all of those. */
  const char *summary;
  const char *details; /* May be NULL. */
  /* Returns an exit status, or an error to be printed. */
  int (*run)(vs_invocation *invocation);
} vs_command;

typedef struct {
  const char *name;
  const char *value;
} vs_setting;

struct vs_invocation {
  const vs_command *command;
  vs_arena arena;
  vs_setting *settings;
  size_t setting_count;
  char **operands; /* Ended by NULL. */
  size_t operand_count;
  char **argv;
};

/* Takes the arguments after the command's name. Returns 1 if it printed the help instead. */
int vs_flags_parse(vs_invocation *invocation, char **arguments);
void vs_flags_print_help(const vs_command *command);

char *vs_flags_variable(vs_arena *arena, const char *name);

/* The flag's last value, or its variable's, or the fallback. */
const char *vs_flag(const vs_invocation *invocation, const char *name, const char *fallback);
bool vs_flag_is_on(const vs_invocation *invocation, const char *name);

int vs_flags_selector(vs_invocation *invocation, vs_pb_selector **selector);

int vs_flags_check_name(const char *flag, const char *name);

/* Adds each --label to the process. */
int vs_flags_labels(vs_invocation *invocation, vs_pb_process *process);

/* Overwrites the options that the flags set. */
int vs_flags_options(const vs_invocation *invocation, vs_options *options);

#endif
