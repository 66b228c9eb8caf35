/* Native addresses to functions, files and lines. One thread uses it. */
#ifndef VS_CLIENT_UPLOADER_SYMBOLIZER_H
#define VS_CLIENT_UPLOADER_SYMBOLIZER_H

#include "proto/wire.h"

/* Adds at least one frame. Without debug information it names the module as the file, and without
 * a symbol the function is "??". The path may be NULL. */
void vs_symbolize(vs_arena *arena, const char *module_path, uint64_t address, vs_pb_site *site);

#endif
