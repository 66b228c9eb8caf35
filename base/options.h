/* Recording options as text, and their valid values. */
#ifndef VS_BASE_OPTIONS_H
#define VS_BASE_OPTIONS_H

#include <vramscope.h>

#define VS_DEFAULT_SERVER "127.0.0.1:7410"

/* `vramscope run` passes its options in this variable, as "enabled,context,stacks,max_entries". It
 * leaves the documented ones alone, so that a `vramscope start` inside the job keeps its defaults.
 */
#define VS_RUN_OPTIONS_VARIABLE "VRAMSCOPE_RUN_OPTIONS"

enum { VS_OPTIONS_TEXT_SIZE = 64 };

/* Sets those that are not NULL. Words may be in any letter case. */
int vs_options_parse(vs_options *options, const char *enabled, const char *context,
                     const char *stacks, const char *max_entries);
int vs_options_check(const vs_options *options);
void vs_options_format(const vs_options *options, char text[VS_OPTIONS_TEXT_SIZE]);

int vs_options_check_server(const char *address);

/* What a process records from its start: nothing, unless the environment says so. */
int vs_options_from_environment(vs_options *options);

#endif
