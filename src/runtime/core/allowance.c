/* The processors and the memory that the machine and its container grant. */
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core.h"

/* The system grants more than it has, and then kills whoever uses it. */
enum { kWorthAsking = 256 << 20 };

/* What a control group may limit. */
typedef struct {
  const char* controller;
  int64_t (*limit_of)(const char* folder, bool v2); /* INT64_MAX if there is none. */
} resource;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static FILE* open_in(const char* folder, const char* name) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return NULL;
  return fopen(path, "re");
}

/* The number at `position` in a file's first line, or 0 if there is none, as for "max". */
static long long read_number(const char* folder, const char* name, int position) {
  FILE* file = open_in(folder, name);
  if (!file) return 0;
  char line[64];
  char* cursor = fgets(line, sizeof line, file);
  fclose(file);
  long long number = 0;
  for (int i = 0; cursor && i <= position; ++i) number = strtoll(cursor, &cursor, 10);
  return number;
}

static int64_t processors_of_folder(const char* folder, bool v2) {
  const long long quota = read_number(folder, v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  const long long period = read_number(folder, v2 ? "cpu.max" : "cpu.cfs_period_us", v2 ? 1 : 0);
  if (quota <= 0 || period <= 0) return INT64_MAX;
  return (quota - 1) / period + 1;
}

static int64_t memory_of_folder(const char* folder, bool v2) {
  const long long bytes = read_number(folder, v2 ? "memory.max" : "memory.limit_in_bytes", 0);
  return bytes > 0 ? bytes : INT64_MAX;
}

/* Whether a list such as "cpu,cpuacct" has an item. */
static bool lists(char* list, const char* item) {
  while (list) {
    if (strcmp(strsep(&list, ",\n"), item) == 0) return true;
  }
  return false;
}

/* Finds this process's group among lines that read "number:controllers:path". */
static bool find_group(const char* root, const char* controller, bool v2, char group[PATH_MAX]) {
  FILE* file = open_in(root, "proc/self/cgroup");
  if (!file) return false;
  bool found = false;
  char line[PATH_MAX];
  while (!found && fgets(line, sizeof line, file)) {
    char* rest = line;
    strsep(&rest, ":");
    char* controllers = strsep(&rest, ":");
    found = rest && (v2 ? *controllers == '\0' : lists(controllers, controller));
    if (found) snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
  }
  fclose(file);
  return found;
}

/* Walks from this process's group up to `mount_point`, which shows the group `top`. */
static int64_t limit_of_mount(resource what, const char* root, const char* mount_point,
                              const char* top, bool v2) {
  char group[PATH_MAX];
  if (!find_group(root, what.controller, v2, group)) return INT64_MAX;
  const size_t shown = strcmp(top, "/") == 0 ? 0 : strlen(top);
  if (strncmp(group, top, shown) != 0 || (group[shown] != '/' && group[shown] != '\0')) {
    return INT64_MAX;
  }

  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s%s", root, mount_point, group + shown) >= PATH_MAX) {
    return INT64_MAX;
  }
  char* below_mount = folder + strlen(root) + strlen(mount_point);
  int64_t limit = what.limit_of(folder, v2);
  for (char* slash = strrchr(below_mount, '/'); slash; slash = strrchr(below_mount, '/')) {
    *slash = '\0';
    limit = least(limit, what.limit_of(folder, v2));
  }
  return limit;
}

static int64_t limit_on(resource what, const char* root) {
  FILE* mounts = open_in(root, "proc/self/mountinfo");
  if (!mounts) return INT64_MAX;
  int64_t limit = INT64_MAX;
  char* line = NULL;
  size_t capacity = 0;
  /* A line reads "id parent device top mount-point flags... - type source options". */
  while (getline(&line, &capacity, mounts) > 0) {
    char* tail = strstr(line, " - ");
    if (!tail) continue;
    *tail = '\0';
    tail += 3;
    const char* type = strsep(&tail, " ");
    strsep(&tail, " ");
    const bool v2 = strcmp(type, "cgroup2") == 0;
    if (!v2 && !(strcmp(type, "cgroup") == 0 && lists(tail, what.controller))) continue;

    char* head = line;
    for (int skipped = 0; skipped < 3; ++skipped) strsep(&head, " ");
    const char* top = strsep(&head, " ");
    const char* mount_point = strsep(&head, " ");
    if (mount_point) limit = least(limit, limit_of_mount(what, root, mount_point, top, v2));
  }
  free(line);
  fclose(mounts);
  return limit;
}

int32_t tw_cpu_quota(const char* root) {
  return (int32_t)least(limit_on((resource){"cpu", processors_of_folder}, root), INT32_MAX);
}

int64_t tw_free_memory(const char* root) {
  const int64_t limit = limit_on((resource){"memory", memory_of_folder}, root);
  FILE* file = open_in(root, "proc/meminfo");
  if (!file) return limit;
  int64_t available = -1;
  int64_t swap = 0;
  for (char line[256]; fgets(line, sizeof line, file);) {
    if (strstr(line, "MemAvailable:")) available = strtoll(strchr(line, ':') + 1, NULL, 10);
    if (strstr(line, "SwapFree:")) swap = strtoll(strchr(line, ':') + 1, NULL, 10);
  }
  fclose(file);
  return available < 0 ? limit : least(limit, (available + swap) * 1024);
}

bool tw_memory_holds(int64_t bytes) { return bytes < kWorthAsking || bytes <= tw_free_memory(""); }

static int32_t own_quota;
static void read_own_quota(void) { own_quota = tw_cpu_quota(""); }

int32_t tw_available_threads(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_own_quota);

  cpu_set_t mask[8]; /* The call fails unless there is a bit for every possible processor. */
  const long allowed = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
  return allowed < 1 ? 1 : (int32_t)least(allowed, own_quota);
}
