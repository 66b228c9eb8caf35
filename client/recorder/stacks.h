/* Turns the calling thread's stack into a small id, and defines each new id once in the ring. The
 * recorder's lock covers all of it. */
#ifndef VS_CLIENT_RECORDER_STACKS_H
#define VS_CLIENT_RECORDER_STACKS_H

#include "client/channel/messages.h"

/* The interpreter may be NULL. Native frames need vs_unwind_prepare(). Returns the id, or a
 * negative number if the ring has no room for the definitions. */
int vs_stacks_current(vs_ring *ring, const vs_interpreter *interpreter, bool native);

/* Each stack will be defined again, under a new id. */
void vs_stacks_forget(void);

#endif
