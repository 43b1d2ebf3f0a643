#include "error.h"

#include <stdarg.h>
#include <stdio.h>

#include "core.h"

static _Thread_local char message[2048];

const char* tw_error(void) { return message; }

void tw_clear_error(void) { message[0] = '\0'; }

int32_t tw_fail(int32_t status, const char* format, ...) {
  if (message[0] != '\0') return status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

int32_t tw_no_host_memory(void) { return tw_fail(TW_OUT_OF_MEMORY, "out of memory"); }
