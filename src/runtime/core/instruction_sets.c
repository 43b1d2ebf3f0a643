#include "instruction_sets.h"

#include <pthread.h>
#include <stdint.h>
#include <string.h>

#include "os.h"

/* A set is there if its bit is on in one of a few words that describe the processor. */
typedef struct {
  const char* name;
  int word;
  int bit;
  int registers; /* A word that is 0 unless the system saves the registers that it needs. */
} instruction_set;

#ifdef __x86_64__
#include <cpuid.h>

enum { kXmm, kYmm, kZmm, kTmm, k1C, k7B, k7C, k7D, k71A, k71D, kExtendedC, kWords };

static const instruction_set kSets[] = {
    {"sse3", k1C, 0, kXmm},
    {"ssse3", k1C, 9, kXmm},
    {"sse4.1", k1C, 19, kXmm},
    {"sse4.2", k1C, 20, kXmm},
    {"movbe", k1C, 22, kXmm},
    {"popcnt", k1C, 23, kXmm},
    {"bmi", k7B, 3, kXmm},
    {"bmi2", k7B, 8, kXmm},
    {"gfni", k7C, 8, kXmm},
    {"lzcnt", kExtendedC, 5, kXmm},
    {"sse4a", kExtendedC, 6, kXmm},
    {"tbm", kExtendedC, 21, kXmm},
    {"fma", k1C, 12, kYmm},
    {"avx", k1C, 28, kYmm},
    {"f16c", k1C, 29, kYmm},
    {"avx2", k7B, 5, kYmm},
    {"avxvnni", k71A, 4, kYmm},
    {"avxifma", k71A, 23, kYmm},
    {"avxvnniint8", k71D, 4, kYmm},
    {"avxneconvert", k71D, 5, kYmm},
    {"avxvnniint16", k71D, 10, kYmm},
    {"xop", kExtendedC, 11, kYmm},
    {"fma4", kExtendedC, 16, kYmm},
    {"avx512f", k7B, 16, kZmm},
    {"avx512dq", k7B, 17, kZmm},
    {"avx512ifma", k7B, 21, kZmm},
    {"avx512cd", k7B, 28, kZmm},
    {"avx512bw", k7B, 30, kZmm},
    {"avx512vl", k7B, 31, kZmm},
    {"avx512vbmi", k7C, 1, kZmm},
    {"avx512vbmi2", k7C, 6, kZmm},
    {"avx512vnni", k7C, 11, kZmm},
    {"avx512bitalg", k7C, 12, kZmm},
    {"avx512vpopcntdq", k7C, 14, kZmm},
    {"avx512fp16", k7D, 23, kZmm},
    {"avx512bf16", k71A, 5, kZmm},
    {"amx-bf16", k7D, 22, kTmm},
    {"amx-tile", k7D, 24, kTmm},
    {"amx-int8", k7D, 25, kTmm},
};

static uint32_t words[kWords];

static void read_words(void) {
  enum { kHasXgetbv = 1 << 27, kYmmState = 0x06, kZmmState = 0xe6, kTmmState = 0x60000 };
  uint32_t unused;
  uint32_t subleaves = 0;
  __get_cpuid(1, &unused, &unused, &words[k1C], &unused);
  __get_cpuid(0x80000001, &unused, &unused, &words[kExtendedC], &unused);
  __get_cpuid_count(7, 0, &subleaves, &words[k7B], &words[k7C], &words[k7D]);
  if (subleaves > 0) __get_cpuid_count(7, 1, &words[k71A], &unused, &unused, &words[k71D]);
  uint32_t saved = 0;
  if (words[k1C] & kHasXgetbv) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  words[kXmm] = 1;
  words[kYmm] = (saved & kYmmState) == kYmmState;
  words[kZmm] = (saved & kZmmState) == kZmmState;
  words[kTmm] = (saved & kTmmState) == kTmmState;
}
#else
enum { kAlways, kHwcap, kHwcap2, kWords };

static const instruction_set kSets[] = {
    {"fullfp16", kHwcap, 10}, {"rdm", kHwcap, 12},   {"sha3", kHwcap, 17},
    {"dotprod", kHwcap, 20},  {"sve", kHwcap, 22},   {"fp16fml", kHwcap, 23},
    {"sve2", kHwcap2, 1},     {"i8mm", kHwcap2, 13}, {"bf16", kHwcap2, 14},
};

static uint32_t words[kWords];

static void read_words(void) {
  words[kAlways] = 1;
  words[kHwcap] = (uint32_t)tw_os_arm_features();
  words[kHwcap2] = (uint32_t)(tw_os_arm_features() >> 32);
}
#endif

bool tw_lacks_instructions(const char* name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_words);
  for (const instruction_set* set = kSets; set < kSets + sizeof kSets / sizeof *kSets; ++set) {
    if (strcmp(set->name, name) != 0) continue;
    if ((words[set->word] >> set->bit & 1) == 0 || words[set->registers] == 0) return true;
    /* The permission holds for all threads and their forks. */
    return strncmp(name, "amx-", 4) == 0 && !tw_os_allow_tiles();
  }
  return false;
}
