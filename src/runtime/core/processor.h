/* The clock, and the few things that differ between architectures. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t tw_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* `tw_relax` is one turn of a spinning loop. The float mode is a thread's rounding direction and
 * treatment of subnormals, without the record of past exceptions. */
#ifdef __x86_64__
static inline void tw_relax(void) { __builtin_ia32_pause(); }
static inline void tw_prefetch_to_write(const void* line) {
  __asm__ volatile("prefetchw (%0)" : : "r"(line));
}
static inline uint32_t tw_float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fU; }
static inline void tw_set_float_mode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
static inline void tw_relax(void) { __asm__ volatile("isb"); }
static inline void tw_prefetch_to_write(const void* line) { __builtin_prefetch(line, 1); }
static inline uint32_t tw_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return (uint32_t)mode;
}
static inline void tw_set_float_mode(uint32_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode));
}
#else
#error "Tilewright runs on x86-64 and AArch64"
#endif
