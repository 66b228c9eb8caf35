/* Commands: sent to every selected process, and answered when all have replied, gone or timed out.
 */
#ifndef VS_SERVER_CONTROL_H
#define VS_SERVER_CONTROL_H

#include "server/exchange.h"
#include "server/fleet.h"

void vs_control_start(vs_exchange *exchange);
void vs_control_stop(vs_exchange *exchange);
void vs_control_snapshot(vs_exchange *exchange);
void vs_control_reset_peak(vs_exchange *exchange);

/* A start that disturbs nothing: not the cache, the peak or a recording that is open. */
vs_pb_command *vs_control_gentle_start(vs_arena *arena, vs_pb_recording_options *options,
                                       uint64_t duration_ms);

bool vs_control_can_record(const vs_member *member);

/* Sends it to a connected member, and awaits no answer. */
void vs_control_send(vs_member *member, vs_pb_command *command);

/* Records the member's live blocks for a while, unless that was done lately. */
void vs_control_record_suspect(vs_server *server, vs_member *member);

/* A reply that nobody waits for is ignored. */
void vs_control_deliver(vs_member *member, const vs_pb_reply *reply);

/* The member has left: fails its unanswered commands. */
void vs_control_abandon(vs_member *member);

#endif
