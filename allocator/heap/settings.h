/* The allocator's settings, in the syntax of PYTORCH_ALLOC_CONF. */
#ifndef VS_ALLOCATOR_HEAP_SETTINGS_H
#define VS_ALLOCATOR_HEAP_SETTINGS_H

#include <vramscope/source.h>

typedef struct {
  vs_policy policy;
  uint64_t max_overshoot_bytes; /* By which a block that is not split may exceed its request. */
  double collection_threshold;  /* Of the limit. 0 is never. */
  double fraction;              /* 0 if it is not set. */
  bool expandable;
} vs_settings;

/* What the text leaves out has its default. On failure, `settings` is unchanged. */
int vs_settings_parse(const char *text, vs_settings *settings);

/* From the first variable that is set. */
int vs_settings_from_environment(vs_settings *settings);

#endif
