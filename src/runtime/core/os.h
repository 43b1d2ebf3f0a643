/* All that Tilewright asks of the operating system beyond POSIX. A port implements this file. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Processors. */

enum { TW_MAX_CPUS = 8192 };

typedef struct {
  uint64_t words[TW_MAX_CPUS / 64];
} tw_cpu_set;

typedef struct {
  int64_t bytes;  /* 0 if the system does not say. */
  int32_t domain; /* The lowest of the processors that share it. */
} tw_cache;

/* The processors on which this thread may run. Returns their number. */
int32_t tw_os_allowed_cpus(tw_cpu_set* allowed);
/* The same for the first thread of the process. */
int32_t tw_os_process_cpus(tw_cpu_set* allowed);
/* The one on which this thread runs now. */
int32_t tw_os_cpu(void);
/* A processor's data cache of that level. It allocates nothing. */
tw_cache tw_os_cache(int32_t cpu, int32_t level);
/* The tightest quota on this process's container or any around it, in processors, rounded up;
 * INT32_MAX if there is none. The system's files are sought under `root`: "" but in tests. */
int32_t tw_os_cpu_quota(const char* root);
/* Asks that this process may use the tile registers of AMX. */
bool tw_os_allow_tiles(void);
/* The features of an AArch64 processor, as the bits of Linux's HWCAP and then of its HWCAP2. */
uint64_t tw_os_arm_features(void);

/* Threads. */

/* Sleeps if the 32 bits at `word` have that value, until `tw_os_wake` or for no reason. */
void tw_os_sleep(void* word, uint32_t value);
void tw_os_wake(void* word);
void tw_os_name_thread(const char* name);
void tw_os_confine_thread(pthread_t thread, const tw_cpu_set* cpus);

/* Memory. */

/* The bytes that the machine has free, capped by its container's limit, and sought as above. */
int64_t tw_os_free_memory(const char* root);
void tw_os_prefer_huge_pages(void* pages, size_t bytes);
/* Gives back whole pages of a private mapping. If it succeeds, they read as when they were new. */
bool tw_os_discard_pages(void* pages, size_t bytes);
/* Gives back what `free` has kept. */
void tw_os_trim_heap(void);

/* Files. */

/* An empty file with no name, closed on exec. Tools show the label. Returns -1 and sets errno. */
int tw_os_memory_file(const char* label);
/* The folder in which each open descriptor has its number as a name. */
const char* tw_os_descriptor_folder(void);

/* The program and the libraries that it has loaded. */

typedef struct {
  const void* data; /* Null if there is no such note. */
  size_t bytes;
} tw_note;

/* The first such note of the linker's, in the order of loading. If `within` is not null, only the
 * file that holds that address is searched. */
tw_note tw_os_find_note(const char* owner, uint32_t type, const void* within);
/* A path of the file that holds `address`. */
const char* tw_os_file_of(const void* address);
/* Keeps that file loaded, whoever closes it. Gives where it starts, or null. */
const void* tw_os_stay_loaded(const void* address);

/* Processes. */

/* This process is to end with the thread that started it, and first if memory runs out. */
void tw_os_become_expendable(void);

#ifdef __cplusplus
}
#endif
