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
    if (!names.emplace_back(rename(name.str())).empty()) {
      config.SymbolsToRename[name] = names.back();
      continue;
    }
    require_success(config.SymbolsToLocalize.addMatcher(llvm::objcopy::NameOrPattern::create(
        name, llvm::objcopy::MatchStyle::Literal, [](llvm::Error error) { return error; })));
  }
  std::string renamed;
  llvm::raw_string_ostream stream(renamed);
  require_success(llvm::objcopy::elf::executeObjcopyOnBinary(config, {}, elf, stream));
  return renamed;
}

std::string write_archive(const std::vector<ArchiveMember>& members) {
  const auto parts = mapped(members, [](const ArchiveMember& member) {
    return llvm::NewArchiveMember(llvm::MemoryBufferRef(member.bytes, member.name));
  });
  std::string archive;
  llvm::raw_string_ostream stream(archive);
  require_success(llvm::writeArchiveToStream(stream, parts, llvm::SymtabWritingMode::NormalSymtab,
                                             object::Archive::K_GNU, /*Deterministic=*/true,
                                             /*Thin=*/false));
  return archive;
}

Opening write_open_archive(const std::vector<ArchiveMember>& members, int64_t hollow_bytes) {
  // A member's header ends with its size, in ten digits, and two more characters.
  constexpr size_t kSizeDigits = 10;
  const std::string& last = members.back().bytes;
  Opening opening = open_hollow_section(last).value();
  const std::string size = fmt::format(
      "{:<{}}", opening.before.size() + hollow_bytes + opening.after.size(), kSizeDigits);
  if (size.size() > kSizeDigits)
    fail("a static library cannot hold 10 GB of constants; export to .so or .o");
  std::string archive = write_archive(members);
  archive.resize(archive.size() - last.size() - last.size() % 2);
  archive.replace(archive.size() - 2 - kSizeDigits, kSizeDigits, size);
  opening.before.insert(0, archive);
  return opening;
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
