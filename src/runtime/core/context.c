#include "context.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os.h"

enum {
  kPage = 4096,
  kHugePage = 2 << 20,
  /* Small pages fall on a physically indexed cache unevenly, so panels that are sized to fit in
   * the second level would evict one another. Huge pages pay from about that size. */
  kWorthHugePages = 128 << 10,
};

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static char* map_zeroed(size_t bytes) {
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

/* `bytes` is a multiple of a huge page. Maps one more, and trims both ends to align the rest. */
static char* map_huge(size_t bytes) {
  char* memory = map_zeroed(bytes + kHugePage);
  if (!memory) return NULL;
  const size_t before = round_up((uintptr_t)memory, kHugePage) - (uintptr_t)memory;
  if (before > 0) munmap(memory, before);
  munmap(memory + before + bytes, kHugePage - before);
  tw_os_prefer_huge_pages(memory + before, bytes);
  return memory + before;
}

void tw_release_arenas(const tw_arenas* arenas) {
  if (arenas->base) munmap(arenas->base, arenas->mapped);
}

bool tw_map_arenas(tw_arenas* arenas, int32_t slots, int64_t bytes, int64_t old) {
  if (bytes > INT64_MAX / 4 / slots || !tw_memory_holds(bytes * slots)) return false;
  if (bytes < 2 * old && tw_memory_holds(2 * old * slots)) bytes = 2 * old;
  /* Whole pages, because prefetchers run on to the end of one, into what another core writes. */
  const size_t stride = round_up((size_t)bytes + TW_SPARE_BYTES, kPage);
  const bool huge = stride >= kWorthHugePages;
  const size_t mapped = round_up(stride * slots, huge ? kHugePage : kPage);
  char* base = huge ? map_huge(mapped) : map_zeroed(mapped);
  if (base) *arenas = (tw_arenas){base, mapped, stride, (int64_t)stride - TW_SPARE_BYTES};
  return base != NULL;
}

bool tw_grow_arenas(tw_arenas* arenas, int32_t slots, int64_t bytes) {
  if (bytes <= arenas->capacity) return true;
  tw_arenas grown;
  if (!tw_map_arenas(&grown, slots, bytes, arenas->capacity)) return false;
  tw_release_arenas(arenas);
  *arenas = grown;
  return true;
}

tw_context* tw_context_create(int32_t threads) {
  tw_context* context = calloc(1, sizeof *context);
  if (context) context->threads = threads < 1 ? 1 : threads;
  return context;
}

void tw_context_destroy(tw_context* context) {
  if (!context) return;
  tw_release_arenas(&context->call);
  tw_release_arenas(&context->workers);
  free(context);
}

int32_t tw_reserve(tw_context* context, int64_t call_bytes, int64_t worker_bytes) {
  const bool grown = tw_grow_arenas(&context->call, 1, call_bytes) &&
                     tw_grow_arenas(&context->workers, context->threads, worker_bytes);
  return grown ? TW_OK : TW_OUT_OF_MEMORY;
}

void* tw_call_arena(tw_context* context) { return context->call.base; }
