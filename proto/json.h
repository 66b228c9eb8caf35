/* Messages as the JSON of `--json` and /api/v1/.
 *
 * Every field is present, under its own name. A single message inside another is flattened into it,
 * labels are an object, and an enum is the lower-case end of its name: SOURCE_ADAPTER is "adapter".
 */
#ifndef VS_PROTO_JSON_H
#define VS_PROTO_JSON_H

#include <jansson.h>

#include "proto/wire.h"

json_t *vs_json_of_message(const void *message);

/* The array that is a response's first field. */
json_t *vs_json_of_response(const void *response);

/* Releases the value. */
char *vs_json_text(vs_arena *arena, json_t *value, size_t flags);

const char *vs_json_enum_word(vs_arena *arena, const ProtobufCEnumDescriptor *type, int value);

#endif
