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

/* A reply that nobody waits for is ignored. */
void vs_control_deliver(vs_member *member, const vs_pb_reply *reply);

/* The member has left: fails its unanswered commands. */
void vs_control_abandon(vs_member *member);

#endif
