/* The processors and the memory that the machine and its container grant. */
#include "context.h"
#include "os.h"

/* The system grants more than it has, and then kills whoever uses it. */
enum { kWorthAsking = 256 << 20 };

bool tw_memory_holds(int64_t bytes) {
  return bytes < kWorthAsking || bytes <= tw_os_free_memory("");
}

static int32_t own_quota;
static void read_own_quota(void) { own_quota = tw_os_cpu_quota(""); }

int32_t tw_within_quota(int32_t processors) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_own_quota);
  return processors < 1 ? 1 : processors < own_quota ? processors : own_quota;
}

int32_t tw_available_threads(void) {
  tw_cpu_set allowed;
  return tw_within_quota(tw_os_allowed_cpus(&allowed));
}

int32_t tw_cache_domain(int32_t cpu) {
  static _Atomic uint16_t known[TW_MAX_CPUS]; /* One more than the domain. */
  if (known[cpu] == 0) known[cpu] = (uint16_t)(tw_os_cache(cpu, 3).domain + 1);
  return known[cpu] - 1;
}
