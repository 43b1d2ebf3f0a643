/* Runs a module that is linked with it: driver FILE..., with one file for each parameter. */
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/core/core.h"

enum { MOST_TENSORS = 64, THREADS = 2 };

int32_t tw_prepare(tw_context* context, void* const* tensors, const int64_t* sizes);
int32_t tw_run(tw_context* context, void* const* tensors, const int64_t* sizes);

int main(int count, char** words) {
  void* tensors[MOST_TENSORS];
  if (count > MOST_TENSORS) return 1;
  for (int i = 1; i < count; ++i) {
    const int file = open(words[i], O_RDWR);
    if (file < 0) return 1;
    const size_t bytes = (size_t)lseek(file, 0, SEEK_END) + 1;
    tensors[i - 1] = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (tensors[i - 1] == MAP_FAILED) return 1;
  }
  tw_context* context = tw_context_create(THREADS);
  return tw_prepare(context, tensors, NULL) != TW_OK || tw_run(context, tensors, NULL) != TW_OK;
}
