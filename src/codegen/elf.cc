#include "codegen/elf.h"

#include <llvm/ObjCopy/CommonConfig.h>
#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>

#include <deque>

#include "codegen/host.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace object = llvm::object;

void require_success(llvm::Error error) {
  if (error) internal_error("in an object file: {}", llvm::toString(std::move(error)));
}

template <class T>
T take(llvm::Expected<T> result) {
  require_success(result.takeError());
  return std::move(*result);
}

}  // namespace

std::string rename_symbols(std::string_view bytes,
                           FunctionRef<std::string(const std::string&)> rename) {
  const auto file = take(object::ObjectFile::createELFObjectFile({bytes, "object"}));
  auto& elf = llvm::cast<object::ELFObjectFileBase>(*file);
  llvm::objcopy::CommonConfig config;
  std::deque<std::string> names;
  for (const object::ELFSymbolRef& symbol : elf.symbols()) {
    if (symbol.getBinding() == llvm::ELF::STB_LOCAL) continue;
    const llvm::StringRef name = take(symbol.getName());
    config.SymbolsToRename[name] = names.emplace_back(rename(name.str()));
  }
  std::string renamed;
  llvm::raw_string_ostream stream(renamed);
  require_success(llvm::objcopy::elf::executeObjcopyOnBinary(config, {}, elf, stream));
  return renamed;
}

std::string write_archive(const std::vector<ArchiveMember>& members) {
  size_t bytes = 0;
  const auto parts = mapped(members, [&](const ArchiveMember& member) {
    bytes += member.bytes.size();
    return llvm::NewArchiveMember(llvm::MemoryBufferRef(member.bytes, member.name));
  });
  constexpr size_t kRoomForIndex = 1 << 20;
  std::string archive;
  archive.reserve(bytes + kRoomForIndex);
  llvm::raw_string_ostream stream(archive);
  require_success(llvm::writeArchiveToStream(stream, parts, llvm::SymtabWritingMode::NormalSymtab,
                                             object::Archive::K_GNU, /*Deterministic=*/true,
                                             /*Thin=*/false));
  return archive;
}

SharedLibraryInfo inspect_library(std::string_view bytes, const std::string& path) {
  const auto checked = [&]<class T>(llvm::Expected<T> result) {
    if (result) return std::move(*result);
    llvm::consumeError(result.takeError());
    fail("'{}' is no shared library, or is damaged", path);
  };
  // The table of sections ends the file, so this also finds one that is cut short.
  const auto file =
      checked(object::ObjectFile::createELFObjectFile(llvm::MemoryBufferRef(bytes, path)));
  const auto& elf = llvm::cast<object::ELFObjectFileBase>(*file);
  if (elf.getEType() != llvm::ELF::ET_DYN) fail("'{}' is no shared library", path);

  const bool is_x86 = baseline_target().architecture == Architecture::x86_64;
  SharedLibraryInfo info{elf.getArch() == (is_x86 ? llvm::Triple::x86_64 : llvm::Triple::aarch64)};
  for (const object::ELFSymbolRef& symbol : elf.getDynamicSymbolIterators()) {
    if ((checked(symbol.getFlags()) & object::SymbolRef::SF_Undefined) != 0) continue;
    info.defined.push_back(checked(symbol.getName()).str());
  }
  return info;
}

}  // namespace tw
