/* Instructions as Intel's manual gives their operation, on registers of `lanes` doublewords. It
 * shares nothing with the descriptions that the compiler matches. */
#include <math.h>
#include <stdint.h>

typedef union {
  uint8_t unsigned_byte[64];
  int8_t byte[64];
  int16_t word[32];
  uint16_t bfloat[32];
  uint32_t dword[16];
  float single[16];
} Register;

void emulate_vpmaddwd(Register* dest, const Register* src1, const Register* src2, int64_t lanes) {
  for (int64_t i = 0; i < lanes; ++i) {
    const int64_t low = (int64_t)src1->word[2 * i] * src2->word[2 * i];
    const int64_t high = (int64_t)src1->word[2 * i + 1] * src2->word[2 * i + 1];
    dest->dword[i] = (uint32_t)(low + high);
  }
}

void emulate_vpdpwssd(Register* dest, const Register* src1, const Register* src2, int64_t lanes) {
  Register products = {{0}};
  emulate_vpmaddwd(&products, src1, src2, lanes);
  for (int64_t i = 0; i < lanes; ++i) dest->dword[i] += products.dword[i];
}

void emulate_vpdpbusd(Register* dest, const Register* src1, const Register* src2, int64_t lanes) {
  for (int64_t i = 0; i < 4 * lanes; ++i)
    dest->dword[i / 4] += (uint32_t)(src1->unsigned_byte[i] * src2->byte[i]);
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float widened(uint16_t bfloat) {
  const Register both = {.dword = {(uint32_t)bfloat << 16}};
  return flushed(both.single[0]);
}

/* The odd pair is added first. Each step is fused, and takes subnormal numbers as zeros. */
void emulate_vdpbf16ps(Register* dest, const Register* src1, const Register* src2, int64_t lanes) {
  for (int64_t i = 2 * lanes - 1; i >= 0; --i) {
    float* sum = &dest->single[i / 2];
    *sum = flushed(fmaf(widened(src1->bfloat[i]), widened(src2->bfloat[i]), flushed(*sum)));
  }
}
