/* Prints the embedding of a sentence, given as its tokens. It needs only an exported encoder whose
 * inputs are the tokens, a mask and perhaps the tokens' types, such as all-MiniLM-L6-v2:
 *
 *   tilewright build model.onnx --size batch_size=1 --size sequence_length=1..256 -o libencoder.so
 *   cc -O2 -I. examples/embed.c ./libencoder.so -o embed
 *   ./embed 101 7592 2088 102
 */
#include <stdio.h>
#include <stdlib.h>

#include "encoder.h"

enum { kTokens, kMask, kTypes, kMostInputs };

static void check(tilewright_status status) {
  if (status == TILEWRIGHT_OK) return;
  fprintf(stderr, "error %d: %s\n", status, tw_encoder_last_error());
  exit(1);
}

static DLTensor new_tensor(const tilewright_tensor_info* info, int64_t* shape) {
  size_t count = 1;
  for (int axis = 0; axis < info->ndim; ++axis) count *= (size_t)shape[axis];
  void* data = calloc(count + 1, info->dtype.bits / 8);
  if (!data) abort();
  return (DLTensor){.data = data,
                    .device = {kDLCPU, 0},
                    .ndim = info->ndim,
                    .dtype = info->dtype,
                    .shape = shape};
}

int main(int count, char** words) {
  const tilewright_signature* signature = tw_encoder_signature();
  const int given = signature->input_count;
  if (given <= kMask || given > kMostInputs || signature->outputs[0].ndim != 3) return 1;
  tilewright_kernel* encoder;
  check(tw_encoder_create(0, 0, &encoder));

  const int length = count - 1;
  int64_t shape[] = {1, length};
  DLTensor inputs[kMostInputs];
  for (int i = 0; i < given; ++i) inputs[i] = new_tensor(&signature->inputs[i], shape);
  for (int i = 0; i < length; ++i) {
    ((int64_t*)inputs[kTokens].data)[i] = strtoll(words[i + 1], NULL, 10);
    ((int64_t*)inputs[kMask].data)[i] = 1;
  }
  int64_t states_shape[3];
  check(tw_encoder_output_shape(inputs, given, 0, states_shape));
  const DLTensor states = new_tensor(&signature->outputs[0], states_shape);
  check(tw_encoder_run(encoder, inputs, given, &states, 1, NULL));

  const int64_t width = states_shape[2];
  for (int64_t feature = 0; feature < width; ++feature) {
    double sum = 0;
    for (int i = 0; i < length; ++i) sum += ((const float*)states.data)[i * width + feature];
    printf("%.6f\n", sum / length);
  }

  tw_encoder_destroy(encoder);
  for (int i = 0; i < given; ++i) free(inputs[i].data);
  free(states.data);
  return 0;
}
