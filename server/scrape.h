/* Gathers what /metrics shows. */
#ifndef VS_SERVER_SCRAPE_H
#define VS_SERVER_SCRAPE_H

#include <stdio.h>

#include "server/server.h"

void vs_scrape_write(vs_server *server, FILE *out);

#endif
