/* Continues a text, given as its tokens, always with the likeliest next one. It needs only an
 * exported decoder whose inputs are the tokens and a mask, such as the one that chat.py converts:
 *
 *   tilewright build model.onnx --size batch_size=1 --size sequence_length=1..256 \
 *     --size past_sequence_length=0..2048 --state auto --outputs logits=0,-1 -o libdecoder.so
 *   cc -O2 -I. examples/generate.c ./libdecoder.so -o generate
 *   ./generate 20 504 3575 282 4649 314
 *
 * The first number is how many tokens to add. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"

static void check(tilewright_status status) {
  if (status == TILEWRIGHT_OK) return;
  fprintf(stderr, "error %d: %s\n", status, tw_decoder_last_error());
  exit(1);
}

static DLTensor tensor_of(void* data, const tilewright_tensor_info* info, int64_t* shape) {
  return (DLTensor){.data = data,
                    .device = {kDLCPU, 0},
                    .ndim = info->ndim,
                    .dtype = info->dtype,
                    .shape = shape};
}

static int64_t likeliest(const float* logits, int64_t count) {
  int64_t best = 0;
  for (int64_t token = 1; token < count; ++token) {
    if (logits[token] > logits[best]) best = token;
  }
  return best;
}

int main(int count, char** words) {
  const tilewright_signature* signature = tw_decoder_signature();
  const int64_t wanted = count > 2 ? strtoll(words[1], NULL, 10) : -1;
  if (wanted < 0 || wanted > INT32_MAX) return 2;
  if (signature->input_count != 2 || signature->outputs[0].ndim != 1) return 2;
  tilewright_kernel* decoder;
  check(tw_decoder_create(0, 0, &decoder));
  struct tilewright_state* cache;
  check(tw_decoder_state_create(&cache));

  int64_t fresh = count - 2;
  int64_t vocabulary = signature->outputs[0].shape[0];
  int64_t* tokens = calloc((size_t)fresh, sizeof *tokens);
  int64_t* mask = calloc((size_t)(fresh + wanted), sizeof *mask);
  float* logits = calloc((size_t)vocabulary, sizeof *logits);
  if (!tokens || !mask || !logits) abort();
  for (int64_t i = 0; i < fresh; ++i) tokens[i] = strtoll(words[i + 2], NULL, 10);
  for (int64_t i = 0; i < fresh + wanted; ++i) mask[i] = 1;

  for (int64_t made = 0; made < wanted; ++made, fresh = 1) {
    int64_t tokens_shape[] = {1, fresh};
    int64_t mask_shape[] = {1, tw_decoder_state_length(cache) + fresh};
    const DLTensor inputs[] = {tensor_of(tokens, &signature->inputs[0], tokens_shape),
                               tensor_of(mask, &signature->inputs[1], mask_shape)};
    const DLTensor output = tensor_of(logits, &signature->outputs[0], &vocabulary);
    check(tw_decoder_run_with_state(decoder, cache, inputs, 2, &output, 1, NULL));
    tokens[0] = likeliest(logits, vocabulary);
    printf("%" PRId64 "\n", tokens[0]);
  }

  tw_decoder_state_destroy(cache);
  tw_decoder_destroy(decoder);
  free(tokens);
  free(mask);
  free(logits);
  return 0;
}
