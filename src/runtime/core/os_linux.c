#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os.h"

enum { kShortText = 64 };

/* The start of a file, or "" if it cannot be read. */
static char* read_text(const char* folder, const char* name, char text[kShortText]) {
  char path[PATH_MAX];
  const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
  const int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  const ssize_t count = file < 0 ? 0 : read(file, text, kShortText - 1);
  if (file >= 0) close(file);
  text[count < 0 ? 0 : count] = '\0';
  return text;
}

/* The number at `position` in a text, or 0 if there is none, as for "max" or "-1". With `strtoll`,
 * what is built on glibc 2.38 would need that. */
static long long number_in(const char* text, int position) {
  unsigned long long number = 0;
  for (int i = 0; i <= position; ++i) {
    while (*text == ' ') ++text;
    for (number = 0; *text >= '0' && *text <= '9'; ++text) number = 10 * number + (*text - '0');
  }
  return (long long)number;
}

static long long read_number(const char* folder, const char* name, int position) {
  char text[kShortText];
  return number_in(read_text(folder, name, text), position);
}

static int32_t cpus_of(pid_t thread, tw_cpu_set* allowed) {
  cpu_set_t* set = (cpu_set_t*)allowed;
  if (sched_getaffinity(thread, sizeof *allowed, set) == 0)
    return CPU_COUNT_S(sizeof *allowed, set);
  memset(allowed, 0xff, sizeof *allowed);
  return (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
}

int32_t tw_os_allowed_cpus(tw_cpu_set* allowed) { return cpus_of(0, allowed); }

int32_t tw_os_process_cpus(tw_cpu_set* allowed) { return cpus_of(getpid(), allowed); }

int32_t tw_os_cpu(void) {
  const int cpu = sched_getcpu();
  return cpu < 0 || cpu >= TW_MAX_CPUS ? 0 : cpu;
}

tw_cache tw_os_cache(int32_t cpu, int32_t level) {
  for (int index = 0;; ++index) {
    char folder[kShortText];
    char text[kShortText];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/cache/index%d", cpu, index);
    const long long found = read_number(folder, "level", 0);
    if (found == 0) break;
    if (found != level || read_text(folder, "type", text)[0] == 'I') continue; /* Instructions. */
    const long long kilobytes = read_number(folder, "size", 0);
    if (kilobytes == 0) break;
    return (tw_cache){kilobytes << 10, (int32_t)read_number(folder, "shared_cpu_list", 0)};
  }
  /* A container may hide those files. */
  const int names[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
  const long bytes = sysconf(names[level - 1]);
  return (tw_cache){bytes > 0 ? bytes : 0, 0};
}

bool tw_os_allow_tiles(void) {
#ifdef __x86_64__
  enum { kRequestPermission = 0x1023, kTileData = 18 }; /* Older headers lack them. */
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

uint64_t tw_os_arm_features(void) {
  return (uint32_t)getauxval(AT_HWCAP) | (uint64_t)getauxval(AT_HWCAP2) << 32;
}

void tw_os_sleep(void* word, uint32_t value) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void tw_os_wake(void* word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0); }

void tw_os_name_thread(const char* name) { prctl(PR_SET_NAME, name); }

void tw_os_confine_thread(pthread_t thread, const tw_cpu_set* cpus) {
  pthread_setaffinity_np(thread, sizeof *cpus, (const cpu_set_t*)cpus);
}

void tw_os_prefer_huge_pages(void* pages, size_t bytes) { madvise(pages, bytes, MADV_HUGEPAGE); }

bool tw_os_discard_pages(void* pages, size_t bytes) {
  return madvise(pages, bytes, MADV_DONTNEED) == 0;
}

void tw_os_trim_heap(void) { malloc_trim(0); }

int tw_os_memory_file(const char* label) {
  char shortened[250];
  snprintf(shortened, sizeof shortened, "%s", label);
  return memfd_create(shortened, MFD_CLOEXEC);
}

const char* tw_os_descriptor_folder(void) { return "/proc/self/fd"; }

void tw_os_become_expendable(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  FILE* score = fopen("/proc/self/oom_score_adj", "we");
  if (!score) return;
  fputs("1000", score);
  fclose(score);
}

/* Control groups. */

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

int32_t tw_os_cpu_quota(const char* root) {
  return (int32_t)least(limit_on((resource){"cpu", processors_of_folder}, root), INT32_MAX);
}

int64_t tw_os_free_memory(const char* root) {
  const int64_t limit = limit_on((resource){"memory", memory_of_folder}, root);
  FILE* file = open_in(root, "proc/meminfo");
  if (!file) return limit;
  int64_t available = -1;
  int64_t swap = 0;
  for (char line[256]; fgets(line, sizeof line, file);) {
    if (strstr(line, "MemAvailable:")) available = number_in(strchr(line, ':') + 1, 0);
    if (strstr(line, "SwapFree:")) swap = number_in(strchr(line, ':') + 1, 0);
  }
  fclose(file);
  return available < 0 ? limit : least(limit, (available + swap) * 1024);
}

/* Loaded files. */

typedef struct {
  const char* owner;
  uint32_t type;
  const void* within;
  tw_note found;
} search;

static bool holds(const struct dl_phdr_info* file, const void* address) {
  for (int i = 0; i < file->dlpi_phnum; ++i) {
    const Elf64_Phdr* segment = &file->dlpi_phdr[i];
    const uintptr_t offset = (uintptr_t)address - (file->dlpi_addr + segment->p_vaddr);
    if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
  }
  return false;
}

static bool search_segment(const char* start, const Elf64_Phdr* segment, search* wanted) {
  const size_t mask = segment->p_align == 8 ? 7 : 3;
  const size_t owner_bytes = strlen(wanted->owner) + 1;
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
    Elf64_Nhdr note;
    memcpy(&note, start + at, sizeof note);
    const char* owner = start + at + sizeof note;
    const size_t data = (at + sizeof note + note.n_namesz + mask) & ~mask;
    if (data + note.n_descsz > segment->p_memsz) return false;
    if (note.n_type == wanted->type && note.n_namesz == owner_bytes &&
        memcmp(owner, wanted->owner, owner_bytes) == 0) {
      wanted->found = (tw_note){start + data, note.n_descsz};
      return true;
    }
    at = (data + note.n_descsz + mask) & ~mask;
  }
  return false;
}

static int search_file(struct dl_phdr_info* file, size_t size, void* argument) {
  (void)size;
  search* wanted = argument;
  if (wanted->within && !holds(file, wanted->within)) return 0;
  for (int i = 0; i < file->dlpi_phnum; ++i) {
    const Elf64_Phdr* segment = &file->dlpi_phdr[i];
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const char* start = (const char*)(file->dlpi_addr + segment->p_vaddr);
    /* Tools that edit a library may leave a note outside all that is mapped. */
    if (segment->p_type != PT_NOTE || !holds(file, start)) continue;
    if (search_segment(start, segment, wanted)) return 1;
  }
  return 0;
}

tw_note tw_os_find_note(const char* owner, uint32_t type, const void* within) {
  search wanted = {owner, type, within};
  dl_iterate_phdr(search_file, &wanted);
  return wanted.found;
}

/* The program itself has no name here. */
static const char* name_in_loader(const void* address, Dl_info* info) {
  void* entry = NULL;
  if (dladdr1(address, info, &entry, RTLD_DL_LINKMAP)) return ((struct link_map*)entry)->l_name;
  info->dli_fbase = NULL;
  return "";
}

const char* tw_os_file_of(const void* address) {
  Dl_info info;
  const char* name = name_in_loader(address, &info);
  return name[0] != '\0' ? name : "/proc/self/exe";
}

const void* tw_os_stay_loaded(const void* address) {
  Dl_info info;
  const char* name = name_in_loader(address, &info);
  if (name[0] != '\0') dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  return info.dli_fbase;
}
