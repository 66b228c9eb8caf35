/* The page at / and /jobs/JOB. It holds no data: it asks the JSON API. */
#ifndef VS_EXPORTERS_HTML_FLEET_PAGE_H
#define VS_EXPORTERS_HTML_FLEET_PAGE_H

#include <stdio.h>

void vs_fleet_page_write(FILE *out);

/* What stands in for any page until the browser has signed in. */
void vs_sign_in_page_write(FILE *out);

#endif
