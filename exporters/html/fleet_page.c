#include "exporters/html/fleet_page.h"

#include "base/embed.h"
#include "exporters/html/page.h"

VS_EMBED(vs_fleet_body, "exporters/html/fleet/body.html");
VS_EMBED(vs_fleet_style, "exporters/html/fleet/style.css");
VS_EMBED(vs_fleet_api, "exporters/html/fleet/api.js");
VS_EMBED(vs_fleet_widgets, "exporters/html/fleet/widgets.js");
VS_EMBED(vs_fleet_jobs, "exporters/html/fleet/jobs.js");
VS_EMBED(vs_fleet_job, "exporters/html/fleet/job.js");
VS_EMBED(vs_fleet_trouble, "exporters/html/fleet/trouble.js");
VS_EMBED(vs_fleet_main, "exporters/html/fleet/main.js");
VS_EMBED(vs_fleet_caller, "exporters/html/fleet/caller.js");
VS_EMBED(vs_sign_in_body, "exporters/html/sign_in/body.html");
VS_EMBED(vs_sign_in_style, "exporters/html/sign_in/style.css");
VS_EMBED(vs_sign_in_main, "exporters/html/sign_in/main.js");

void vs_fleet_page_write(FILE *out) {
  vs_page page = vs_page_begin(out, vs_fleet_style, vs_fleet_body, true);
  vs_page_end(&page, (const char *[]){vs_fleet_api, vs_fleet_widgets, vs_fleet_jobs, vs_fleet_job,
                                      vs_fleet_trouble, vs_fleet_main, vs_fleet_caller, NULL});
}

void vs_sign_in_page_write(FILE *out) {
  vs_page page = vs_page_begin(out, vs_sign_in_style, vs_sign_in_body, true);
  vs_page_end(&page, (const char *[]){vs_sign_in_main, NULL});
}
