/* The ELF notes of the program and of the libraries that it has loaded. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const void* data; /* Null if there is no such note. */
  size_t bytes;
} tw_note;

/* The first such note, in the order of loading. If `within` is not null, only the file that holds
 * that address is searched. */
tw_note tw_find_note(const char* owner, uint32_t type, const void* within);

/* Keeps the file that holds `address` loaded, whoever closes it. Gives where that file starts, or
 * null. */
const void* tw_stay_loaded(const void* address);

#ifdef __cplusplus
}
#endif
