/* The keys that sign requests, from the variables that Amazon's own tools read. Any thread may
 * call. */
#ifndef VS_SERVER_STORE_S3_CREDENTIALS_H
#define VS_SERVER_STORE_S3_CREDENTIALS_H

#include "server/store/s3/web.h"

const char *vs_aws_region(void);

/* From AWS_ENDPOINT_URL_SERVICE or AWS_ENDPOINT_URL, with no slash at its end. NULL for Amazon's.
 */
const char *vs_aws_endpoint(vs_arena *arena, const char *service);

/* "amazonaws.com", or that of the region's partition. */
const char *vs_aws_domain(void);

/* Those of the environment, or else temporary ones for a web identity, which are renewed in time.
 */
int vs_aws_keys_get(vs_web *web, vs_arena *arena, vs_aws_keys *keys);

/* The service says that they have expired. */
void vs_aws_keys_forget(void);

#endif
