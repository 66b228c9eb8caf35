/* The one error convention: return a negative VS_ERR_ code, and leave a message for the thread. */
#ifndef VS_BASE_ERROR_H
#define VS_BASE_ERROR_H

#include <vramscope.h>

/* Codes that no public function returns. */
enum {
  VS_ERR_UNAUTHENTICATED = -101,
  VS_ERR_DENIED = -102,
  VS_ERR_OVER_LIMIT = -103,
};

#define VS_PRINTF(text_index) __attribute__((format(printf, text_index, (text_index) + 1)))

/* The arguments may include vs_last_error(). */
void vs_error_set(const char *format, ...) VS_PRINTF(1);

/* Appends ": " and the text of errno. */
void vs_error_set_errno(const char *format, ...) VS_PRINTF(1);

/* Macros, so that compilers and analyzers see the code that comes back. */
#define vs_fail(code, ...) (vs_error_set(__VA_ARGS__), (code))
#define vs_fail_errno(...) (vs_error_set_errno(__VA_ARGS__), VS_ERR_IO)

/* Returns from the caller if the call fails. For functions with nothing to clean up. */
#define VS_TRY(call)                                                                               \
  do {                                                                                             \
    int try_status = (call);                                                                       \
    if (try_status < 0) return try_status;                                                         \
  } while (0)

/* For the functions that verify a structure, in tests. */
#define VS_INVARIANT(condition)                                                                    \
  if (!(condition)) return vs_fail(VS_ERR_CORRUPT, "%s breaks the rule %s", __FILE__, #condition)

/* One line on standard error, starting "vramscope: ", with control characters replaced. */
void vs_log(const char *format, ...) VS_PRINTF(1);

#endif
