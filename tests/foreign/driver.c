/* Runs a module that is linked with it: driver FILE..., with one file for each parameter, and a
 * last one for the sizes. */
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/core/core.h"
#include "runtime/core/instruction_sets.h"

/* An access that far past the end of a tensor faults. */
enum { MOST_TENSORS = 64, THREADS = 2, GUARD_BYTES = 1 << 22 };

int32_t tw_prepare(tw_context* context, void* const* tensors, const int64_t* sizes);
int32_t tw_run(tw_context* context, void* const* tensors, const int64_t* sizes);

int main(int count, char** words) {
  const int files = count - 1;
  void* tensors[MOST_TENSORS];
  int opened[MOST_TENSORS];
  ssize_t bytes[MOST_TENSORS];
  if (files < 1 || files > MOST_TENSORS) return 1;
  for (int i = 0; i < files; ++i) {
    opened[i] = open(words[i + 1], O_RDWR);
    bytes[i] = lseek(opened[i], 0, SEEK_END);
    const size_t room = ((size_t)bytes[i] / GUARD_BYTES + 1) * GUARD_BYTES;
    char* start = mmap(NULL, room + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, room, PROT_READ | PROT_WRITE) != 0) return 1;
    tensors[i] = start + room - bytes[i];
    if (pread(opened[i], tensors[i], (size_t)bytes[i], 0) != bytes[i]) return 1;
  }
  /* This asks for permission, so a processor that has AMX runs it itself. */
  tw_lacks_instructions("amx-tile");
  tw_context* context = tw_context_create(THREADS);
  if (tw_prepare(context, tensors, NULL) != TW_OK ||
      tw_run(context, tensors, tensors[files - 1]) != TW_OK)
    return 1;
  for (int i = 0; i < files; ++i) {
    if (pwrite(opened[i], tensors[i], (size_t)bytes[i], 0) != bytes[i]) return 1;
  }
  return 0;
}
