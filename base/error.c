#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum { MESSAGE_SIZE = 1024 };

static _Thread_local char message[MESSAGE_SIZE];

const char *vs_last_error(void) {
  return message;
}

static void set_message(const char *format, va_list arguments) {
  char text[MESSAGE_SIZE];
  vsnprintf(text, sizeof text, format, arguments);
  vs_text_copy(message, sizeof message, text);
}

void vs_error_set(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_message(format, arguments);
  va_end(arguments);
}

void vs_error_set_errno(const char *format, ...) {
  int cause = errno;
  va_list arguments;
  va_start(arguments, format);
  set_message(format, arguments);
  va_end(arguments);
  vs_error_set("%s: %s", message, strerror(cause));
}

void vs_log(const char *format, ...) {
  char text[2 * MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  vs_text_make_printable(text);
  fprintf(stderr, "vramscope: %s\n", text);
}
