#include "codegen/lld.h"

#include <lld/Common/Driver.h>

#include <vector>

LLD_HAS_DRIVER(elf)

namespace tw {

int linker_main(std::span<const char* const> arguments) {
  std::vector<const char*> words = {"ld.lld", "--threads=1"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const bool linked = lld::elf::link(words, llvm::outs(), llvm::errs(), /*exitEarly=*/false,
                                     /*disableOutput=*/false);
  llvm::outs().flush();
  if (!linked || llvm::outs().has_error()) return 1;
  llvm::errs() << kLinked;
  return 0;
}

}  // namespace tw
