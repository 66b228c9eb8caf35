/* The objects of a pickle, kept small enough for tens of millions of them.
 *
 * A pickle may refer back to any object, so none can be dropped while it is read. Instead the three
 * kinds that make up a snapshot's bulk are condensed as soon as they are filled: a frame's dict to
 * a site, a list of frames to a stack, and an event's dict to 32 bytes. Nothing here recurses. */
#ifndef VS_EXPORTERS_PYTORCH_OBJECTS_H
#define VS_EXPORTERS_PYTORCH_OBJECTS_H

#include "exporters/pytorch/interner.h"
#include "history/events.h"

/* An odd one is a number that fits 63 bits. An even one is twice the index of a cell. */
typedef uint64_t vs_object;

typedef enum {
  VS_KIND_OTHER, /* None, a float, a bool: the payload is 1 for True. */
  VS_KIND_NUMBER,
  VS_KIND_TEXT,
  VS_KIND_LIST, /* Tuples and sets too. */
  VS_KIND_DICT,
  VS_KIND_CLASS, /* The payload is the kind that it makes. */
  VS_KIND_FRAME,
  VS_KIND_STACK,
  VS_KIND_EVENT,
} vs_kind;

/* The texts that the schema uses. Equal texts are one object, and these come first, with
 * an event's keys up to `frames`. */
/* clang-format off */
#define VS_WORDS(X) \
  X(action) X(addr) X(device_free) X(size) X(stream) X(time_us) X(pool_id) X(frames) X(filename) \
  X(name) X(line) X(segments) X(device_traces) X(external_annotations) X(allocator_settings) \
  X(max_split_size) X(roundup_power2_divisions) X(device) X(address) X(total_size) \
  X(segment_type) X(small) X(segment_pool_id) X(is_expandable) X(blocks) X(requested_size) \
  X(state) X(history) X(real_size) X(inactive) X(active_allocated) X(active_pending_free) \
  X(active_awaiting_free) X(stage) X(START) X(END) X(vramscope) X(host) X(pid) X(gaps) X(events) \
  X(begin_us) X(free) X(alloc) X(free_requested) X(free_completed) X(segment_alloc) \
  X(segment_free) X(segment_map) X(segment_unmap) X(snapshot) X(oom)
/* clang-format on */

#define VS_DECLARE_WORD(word) VS_CELL_##word,
enum { VS_CELL_NONE, VS_CELL_TRUE, VS_WORDS(VS_DECLARE_WORD) VS_FIXED_CELLS };

#define VS_WORD(word) ((vs_object)VS_CELL_##word << 1)
#define VS_NONE VS_WORD(NONE)

typedef struct {
  vs_object *items; /* A dict's are keys and values in turn. */
  size_t count;
} vs_items;

typedef struct {
  uint64_t address;
  uint64_t size_bytes;
  int64_t time_us;
  uint32_t stack;
  uint32_t lane : 24;
  uint32_t action : 8; /* 0 for one that is unknown to us. */
} vs_packed_event;

typedef struct {
  uint64_t *cells; /* A kind in the low 4 bits, and a payload above. */
  size_t cell_count;
  size_t cell_capacity;
  vs_packed_event *events;
  size_t event_count;
  size_t event_capacity;
  vs_lane *lanes;
  size_t lane_count;
  vs_map lane_numbers;
  vs_map texts;
  vs_items **large; /* Those that are not in the arena. */
  size_t large_count;
  vs_arena arena;
  vs_interner interner;
  /* An object can be used many times for a few bytes each. So work on objects that were already
   * read is charged against this, which grows with the file. */
  int64_t credit;
} vs_objects;

/* Symbols go into the arena. */
void vs_objects_begin(vs_objects *objects, vs_arena *arena);
vs_frames vs_objects_finish(vs_objects *objects);
int vs_objects_charge(vs_objects *objects, size_t work);

static inline vs_kind vs_object_kind(const vs_objects *objects, vs_object object) {
  return object & 1 ? VS_KIND_NUMBER : (vs_kind)(objects->cells[object >> 1] & 15);
}

static inline uint64_t vs_object_payload(const vs_objects *objects, vs_object object) {
  return objects->cells[object >> 1] >> 4;
}

/* ---- Making ---- */

static inline vs_object vs_object_new(vs_objects *objects, vs_kind kind, uint64_t payload) {
  if (objects->cell_count == objects->cell_capacity)
    objects->cells = vs_double_large(objects->cells, &objects->cell_capacity, sizeof(uint64_t));
  objects->cells[objects->cell_count] = payload << 4 | kind;
  return objects->cell_count++ << 1;
}

vs_object vs_object_of_text(vs_objects *objects, const uint8_t *data, size_t size);

/* Always in a cell. */
vs_object vs_object_box(vs_objects *objects, uint64_t number);

static inline vs_object vs_object_of_number(vs_objects *objects, uint64_t number) {
  return (int64_t)(number << 1) >> 1 == (int64_t)number ? number << 1 | 1
                                                        : vs_object_box(objects, number);
}

int vs_object_append(vs_objects *objects, vs_object list, vs_items more);
int vs_object_set(vs_objects *objects, vs_object dict, vs_items pairs);

/* ---- Reading. `what` names the object in an error. None is an empty list or dict. ---- */

int vs_object_number(const vs_objects *objects, vs_object object, const char *what,
                     uint64_t *number);
int vs_object_items(vs_objects *objects, vs_object object, vs_kind kind, const char *what,
                    vs_items *items);

/* NULL if it is not a text. */
const char *vs_object_text(const vs_objects *objects, vs_object object);

/* VS_NONE if the dict has no such key. */
vs_object vs_items_get(vs_items pairs, vs_object key);

/* Leaves the number as it is if the dict has no such key. */
int vs_items_number(const vs_objects *objects, vs_items pairs, vs_object key, uint64_t *number);

/* Reads the stream, and the pool under this key. */
int vs_items_lane(vs_objects *objects, vs_items pairs, vs_object pool_key, vs_lane *lane);

int vs_object_stack(vs_objects *objects, vs_object frames, uint32_t *stack);

/* Makes sure that the object is a VS_KIND_EVENT. */
int vs_object_condense_event(vs_objects *objects, vs_object event);

static inline vs_packed_event *vs_object_event(const vs_objects *objects, vs_object event) {
  return &objects->events[vs_object_payload(objects, event)];
}

#endif
