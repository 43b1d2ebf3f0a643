/* Calls an exported matrix product, checks the result and times it. It needs only the export:
 *
 *   tilewright build workloads/matmul.tw --size M=1..512 --size K=384 --size N=256 -o libmatmul.so
 *   cc -O2 -I. examples/call_matmul.c ./libmatmul.so -o call_matmul
 *   ./call_matmul 197
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "matmul.h"

static void check(tilewright_status status) {
  if (status == TILEWRIGHT_OK) return;
  fprintf(stderr, "error %d: %s\n", status, tw_matmul_last_error());
  exit(1);
}

/* It is filled with small whole numbers, whose sums are exact. */
static DLTensor new_matrix(int64_t shape[2]) {
  const size_t count = (size_t)(shape[0] * shape[1]);
  float* data = aligned_alloc(64, (count / 16 + 1) * 64);
  if (!data) abort();
  for (size_t i = 0; i < count; ++i) data[i] = (float)(i % 7) - 3;
  return (DLTensor){
      .data = data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

static int is_product(const DLTensor* a, const DLTensor* b, const DLTensor* c) {
  const int64_t depth = b->shape[0];
  const int64_t columns = b->shape[1];
  for (int64_t at = 0; at < c->shape[0] * columns; ++at) {
    const float* row = (const float*)a->data + at / columns * depth;
    const float* column = (const float*)b->data + at % columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += row[k] * column[k * columns];
    if (((const float*)c->data)[at] != sum) return 0;
  }
  return 1;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int count, char** words) {
  if (tw_matmul_api_version() != TILEWRIGHT_API_VERSION) return 1;
  tilewright_kernel* kernel;
  check(tw_matmul_create(0, 0, &kernel));

  /* The library knows its fixed sizes, and works out the shape of the output. */
  const int64_t* fixed = tw_matmul_signature()->inputs[1].shape;
  int64_t a_shape[] = {count > 1 ? strtoll(words[1], NULL, 10) : 1, fixed[0]};
  int64_t b_shape[] = {fixed[0], fixed[1]};
  int64_t c_shape[2];
  const DLTensor inputs[] = {new_matrix(a_shape), new_matrix(b_shape)};
  check(tw_matmul_output_shape(inputs, 2, 0, c_shape));
  const DLTensor output = new_matrix(c_shape);

  const double start = seconds();
  int calls = 0;
  for (; calls == 0 || seconds() - start < 0.1; ++calls) {
    check(tw_matmul_run(kernel, inputs, 2, &output, 1, NULL));
  }
  const double microseconds = (seconds() - start) / calls * 1e6;
  const int right = is_product(&inputs[0], &inputs[1], &output);
  printf("%s, in %.1f us a call\n", right ? "right" : "WRONG", microseconds);

  tw_matmul_destroy(kernel);
  free(inputs[0].data);
  free(inputs[1].data);
  free(output.data);
  return !right;
}
