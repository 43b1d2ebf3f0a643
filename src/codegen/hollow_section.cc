#include <elf.h>

#include <algorithm>
#include <vector>

#include "codegen/elf.h"
#include "support/error.h"
#include "support/integers.h"

namespace tw {
namespace {

/// The largest page that a loader may have.
constexpr int64_t kLargestPage = 64 << 10;

template <class Entry>
std::vector<Entry> table_at(std::string_view file, size_t offset, size_t count) {
  TW_CHECK(offset + count * sizeof(Entry) <= file.size());
  std::vector<Entry> table(count);
  file.copy(reinterpret_cast<char*>(table.data()), count * sizeof(Entry), offset);
  return table;
}

}  // namespace

std::optional<Opening> open_hollow_section(std::string_view file) {
  std::vector<Elf64_Ehdr> headers = table_at<Elf64_Ehdr>(file, 0, 1);
  Elf64_Ehdr& header = headers[0];
  auto sections = table_at<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  auto segments = table_at<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  const auto hollow = std::ranges::find_if(sections, [&](const Elf64_Shdr& section) {
    return file.substr(sections.at(header.e_shstrndx).sh_offset + section.sh_name)
        .starts_with(kHollowSection);
  });
  if (hollow == sections.end()) return std::nullopt;

  // A loader maps it only from the same place in a page as it has in memory.
  const int64_t page = segments.empty() ? static_cast<int64_t>(hollow->sh_addralign) : kLargestPage;
  hollow->sh_type = SHT_PROGBITS;
  hollow->sh_offset = round_up(std::ssize(file), page) + hollow->sh_addr % page;
  if (!segments.empty() && hollow->sh_size > 0) {
    const auto own = std::ranges::find_if(segments, [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && segment.p_vaddr == hollow->sh_addr;
    });
    TW_CHECK(own != segments.end() && own->p_memsz == hollow->sh_size);
    own->p_offset = hollow->sh_offset;
    own->p_filesz = hollow->sh_size;
  }
  const auto end = static_cast<int64_t>(hollow->sh_offset + hollow->sh_size);
  header.e_shoff = round_up(end, alignof(Elf64_Shdr));

  Opening opening = {std::string(file), std::string(header.e_shoff - end, '\0')};
  opening.before.replace(0, sizeof header, bytes_of(headers));
  opening.before.replace(header.e_phoff, bytes_of(segments).size(), bytes_of(segments));
  opening.before.resize(hollow->sh_offset);
  opening.after += bytes_of(sections);
  return opening;
}

}  // namespace tw
