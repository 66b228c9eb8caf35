/* Random identifiers. */
#ifndef VS_BASE_ID_H
#define VS_BASE_ID_H

#include <vramscope.h>

/* Never 0. */
uint64_t vs_random(void);

/* 16 hexadecimal digits, or the empty text for 0. */
vs_id vs_id_of(uint64_t number);

bool vs_is_hex_id(const char *text, size_t digits);

#endif
