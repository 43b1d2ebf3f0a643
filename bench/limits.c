/* Measures what this machine can do on some threads, and prints it as a rate a second.
 *
 *   limits THREADS          single-precision operations, in fused multiply-adds
 *   limits THREADS BYTES    bytes, in reading that many over and over
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef __AVX512F__
enum { kVectorBytes = 64, kChains = 24 };
#elif defined(__aarch64__)
enum { kVectorBytes = 16, kChains = 24 };
#elif defined(__AVX__)
enum { kVectorBytes = 32, kChains = 12 };
#else
enum { kVectorBytes = 16, kChains = 12 };
#endif
enum { kSteps = 200000, kStreams = 4, kHugePage = 2 << 20 };

typedef float vector __attribute__((vector_size(kVectorBytes)));

static volatile vector opaque;

/* Each of these two returns the work that it did. */
static double multiply_add(void) {
  vector chains[kChains];
  const vector factor = opaque;
  for (int i = 0; i < kChains; ++i) chains[i] = opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * factor + factor;
  }
  for (int i = 0; i < kChains; ++i) opaque = chains[i];
  return 2.0 * kSteps * kChains * kVectorBytes / sizeof(float);
}

/* Several streams keep more cache misses in flight than one does. */
static double read_through(const volatile vector* data, size_t count) {
  const size_t length = count / kStreams;
  const size_t passes = 1 + (1 << 20) / count;
  for (size_t pass = 0; pass < passes; ++pass) {
    for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
      for (size_t stream = 0; stream < kStreams; ++stream) (void)data[stream * length + i];
    }
  }
  return (double)(passes * length * kStreams * kVectorBytes);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const int threads = (int)strtol(argv[1], NULL, 10);
  const size_t bytes = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
  const size_t count = bytes / threads / kVectorBytes + kStreams;
  const size_t share = (count * kVectorBytes / kHugePage + 1) * kHugePage;
  char* memory = aligned_alloc(kHugePage, share * threads);
  if (!memory) return 1;
  madvise(memory, share * threads, MADV_HUGEPAGE);
#pragma omp parallel for num_threads(threads)
  for (int i = 0; i < threads; ++i) memset(memory + share * i, 1, share);

  double best = 0;
  const double end = seconds() + (bytes > 0 ? 0.1 : 0.5);
  while (seconds() < end) {
    const double start = seconds();
    double work = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : work)
    for (int i = 0; i < threads; ++i) {
      work += bytes > 0 ? read_through((vector*)(memory + share * i), count) : multiply_add();
    }
    const double rate = work / (seconds() - start);
    if (rate > best) best = rate;
  }
  free(memory);
  printf("%g\n", best);
  return 0;
}
