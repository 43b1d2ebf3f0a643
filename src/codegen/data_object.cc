#include <elf.h>

#include <array>
#include <cstring>
#include <map>

#include "codegen/elf.h"
#include "support/integers.h"

namespace tw {
namespace {

/// Linkers put such a section where it does not come between code and its small data.
constexpr uint64_t kLargeOnX86 = 0x10000000;

enum Section : uint16_t { kNone, kData, kRelocations, kSymbols, kNames, kStackNote, kSections };

class Writer {
 public:
  Writer(Architecture architecture, const ObjectData& data, bool is_hollow)
      : is_x86_(architecture == Architecture::x86_64), is_hollow_(is_hollow), data_(data) {
    Elf64_Sym& own = symbols_[symbol(data.symbol)];
    own.st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT);
    own.st_shndx = kData;
    own.st_size = data.bytes;
    const uint64_t absolute = is_x86_ ? R_X86_64_64 : R_AARCH64_ABS64;
    for (const auto& [offset, target, addend] : data.pointers) {
      relocations_.push_back(
          {static_cast<uint64_t>(offset), ELF64_R_INFO(symbol(target), absolute), addend});
    }
    describe_sections();
  }

  std::string write() {
    file_.resize(sizeof(Elf64_Ehdr) + sizeof sections_);
    if (!is_hollow_) append(kRelocations, bytes_of(relocations_));
    append(kSymbols, bytes_of(symbols_));
    append(kNames, names_);
    if (!is_hollow_) append_data();

    const Elf64_Ehdr header = {
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_REL,
        .e_machine = static_cast<uint16_t>(is_x86_ ? EM_X86_64 : EM_AARCH64),
        .e_version = EV_CURRENT,
        .e_shoff = sizeof header,
        .e_ehsize = sizeof header,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = kSections,
        .e_shstrndx = kNames};
    std::memcpy(file_.data(), &header, sizeof header);
    std::memcpy(file_.data() + sizeof header, sections_.data(), sizeof sections_);
    return std::move(file_);
  }

 private:
  void append_data() {
    char* data = extend(kData, data_.bytes);
    for (const auto& [offset, bytes] : data_.pieces) bytes.copy(data + offset, bytes.size());
    for (const auto& pointer : data_.pointers) std::memset(data + pointer.offset, 0, sizeof(void*));
  }

  uint32_t name(std::string_view text) {
    const size_t offset = names_.size();
    names_.append(text).push_back('\0');
    return offset;
  }

  uint64_t symbol(const std::string& text) {
    const auto [entry, is_new] = indices_.try_emplace(text, symbols_.size());
    if (is_new) symbols_.push_back({name(text), ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), STV_HIDDEN});
    return entry->second;
  }

  void describe_sections() {
    // The loader fills in pointers, and then makes their pages read-only.
    const std::string section(is_hollow_ ? kHollowSection : ".data.rel.ro");
    sections_[kData] = {.sh_name = name(section),
                        .sh_type = static_cast<uint32_t>(is_hollow_ ? SHT_NOBITS : SHT_PROGBITS),
                        .sh_flags = SHF_ALLOC | (!is_hollow_ ? SHF_WRITE
                                                 : is_x86_   ? kLargeOnX86
                                                             : 0),
                        .sh_size = static_cast<uint64_t>(data_.bytes),
                        .sh_addralign = static_cast<uint64_t>(data_.alignment)};
    // A linker takes no relocations, not even none, for a section that has no bytes.
    if (!is_hollow_)
      sections_[kRelocations] = {.sh_name = name(".rela" + section),
                                 .sh_type = SHT_RELA,
                                 .sh_flags = SHF_INFO_LINK,
                                 .sh_link = kSymbols,
                                 .sh_info = kData,
                                 .sh_addralign = alignof(Elf64_Rela),
                                 .sh_entsize = sizeof(Elf64_Rela)};
    sections_[kSymbols] = {.sh_name = name(".symtab"),
                           .sh_type = SHT_SYMTAB,
                           .sh_link = kNames,
                           .sh_info = 1,  // The first symbol that is not local.
                           .sh_addralign = alignof(Elf64_Sym),
                           .sh_entsize = sizeof(Elf64_Sym)};
    sections_[kNames] = {.sh_name = name(".strtab"), .sh_type = SHT_STRTAB, .sh_addralign = 1};
    // Without it, a linker would make the program's stack executable.
    sections_[kStackNote] = {.sh_name = name(".note.GNU-stack"),
                             .sh_type = SHT_PROGBITS,
                             .sh_offset = sizeof(Elf64_Ehdr),
                             .sh_addralign = 1};
  }

  char* extend(Section section, size_t bytes) {
    const auto start = static_cast<size_t>(round_up(std::ssize(file_), alignof(Elf64_Sym)));
    sections_[section].sh_offset = start;
    sections_[section].sh_size = bytes;
    file_.resize(start + bytes);
    return file_.data() + start;
  }

  void append(Section section, std::string_view bytes) {
    bytes.copy(extend(section, bytes.size()), bytes.size());
  }

  bool is_x86_;
  bool is_hollow_;
  const ObjectData& data_;
  std::string names_{'\0'};  ///< Of sections and symbols alike.
  std::vector<Elf64_Sym> symbols_{Elf64_Sym{}};
  std::map<std::string, uint64_t> indices_;
  std::vector<Elf64_Rela> relocations_;
  std::array<Elf64_Shdr, kSections> sections_{};
  std::string file_;
};

}  // namespace

std::string data_object(Architecture architecture, const ObjectData& data) {
  return Writer(architecture, data, false).write();
}

std::string hollow_object(Architecture architecture, const ObjectData& data) {
  return Writer(architecture, data, true).write();
}

}  // namespace tw
