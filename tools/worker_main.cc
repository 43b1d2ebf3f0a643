// The program `tilewright-worker`, in which the tuner runs its candidates and an export is linked.
#include "codegen/lld.h"
#include "tune/worker/worker.h"

int main(int count, char** words) {
  if (count > 1 && std::string_view(words[1]) == "link") {
    return tw::linker_main({words + 2, words + count});
  }
  return tw::worker_main();
}
