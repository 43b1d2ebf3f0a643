/* The runtime's stealing, which counts each access to memory that threads share. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

static _Thread_local long steps;

long counted_steps(void);
long counted_steps(void) { return steps; }

static uint64_t exchange(_Atomic uint64_t* word, uint64_t value) {
  return atomic_exchange(word, value);
}
/* NOLINTNEXTLINE(readability-non-const-parameter): a failure writes to `seen`. */
static bool replace(_Atomic uint64_t* word, uint64_t* seen, uint64_t value) {
  return atomic_compare_exchange_strong(word, seen, value);
}

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_compare_exchange_weak_explicit
#define atomic_load_explicit(word, order) (++steps, *(word))
#define atomic_store_explicit(word, value, order) (++steps, *(word) = (value))
#define atomic_exchange_explicit(word, value, order) (++steps, exchange(word, value))
#define atomic_compare_exchange_weak_explicit(word, seen, value, ...) \
  (++steps, replace(word, seen, value))

#include "runtime/core/stealing.c" /* NOLINT(bugprone-suspicious-include) */
