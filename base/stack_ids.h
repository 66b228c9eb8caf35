/* The stack ids that stand for something other than frames. See Symbols in history.proto. */
#ifndef VS_BASE_STACK_IDS_H
#define VS_BASE_STACK_IDS_H

enum {
  VS_STACK_NONE = 0,
  VS_STACK_BEFORE_RECORDING = 1,
  VS_STACK_DURING_GAP = 2,
  VS_STACK_TABLE_FULL = 3,
  VS_FIRST_STACK = 8,
};

#endif
