/* Small arithmetic. The macros evaluate their arguments twice. */
#ifndef VS_BASE_NUMBERS_H
#define VS_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>

#define VS_COUNT(array) (sizeof(array) / sizeof *(array))
#define VS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VS_MAX(a, b) ((a) > (b) ? (a) : (b))

/* The struct of which this is a member. */
#define VS_CONTAINER(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* -1, 0 or 1, for comparators. */
#define VS_ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static inline uint64_t vs_round_up(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

/* The difference, or 0 where it would be negative. */
static inline uint64_t vs_less(uint64_t value, uint64_t taken) {
  return value > taken ? value - taken : 0;
}

static inline void vs_raise_to(uint64_t *peak, uint64_t value) {
  if (value > *peak) *peak = value;
}

#endif
