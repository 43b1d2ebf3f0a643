#define _GNU_SOURCE
#include "notes.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>

typedef struct {
  const char* owner;
  uint32_t type;
  const void* within;
  tw_note found;
} search;

static bool holds(const struct dl_phdr_info* file, const void* address) {
  for (int i = 0; i < file->dlpi_phnum; ++i) {
    const Elf64_Phdr* segment = &file->dlpi_phdr[i];
    const uintptr_t offset = (uintptr_t)address - (file->dlpi_addr + segment->p_vaddr);
    if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
  }
  return false;
}

static bool search_segment(const char* start, const Elf64_Phdr* segment, search* wanted) {
  const size_t mask = segment->p_align == 8 ? 7 : 3;
  const size_t owner_bytes = strlen(wanted->owner) + 1;
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
    Elf64_Nhdr note;
    memcpy(&note, start + at, sizeof note);
    const char* owner = start + at + sizeof note;
    const size_t data = (at + sizeof note + note.n_namesz + mask) & ~mask;
    if (data + note.n_descsz > segment->p_memsz) return false;
    if (note.n_type == wanted->type && note.n_namesz == owner_bytes &&
        memcmp(owner, wanted->owner, owner_bytes) == 0) {
      wanted->found = (tw_note){start + data, note.n_descsz};
      return true;
    }
    at = (data + note.n_descsz + mask) & ~mask;
  }
  return false;
}

static int search_file(struct dl_phdr_info* file, size_t size, void* argument) {
  (void)size;
  search* wanted = argument;
  if (wanted->within && !holds(file, wanted->within)) return 0;
  for (int i = 0; i < file->dlpi_phnum; ++i) {
    const Elf64_Phdr* segment = &file->dlpi_phdr[i];
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const char* start = (const char*)(file->dlpi_addr + segment->p_vaddr);
    /* Tools that edit a library may leave a note outside all that is mapped. */
    if (segment->p_type != PT_NOTE || !holds(file, start)) continue;
    if (search_segment(start, segment, wanted)) return 1;
  }
  return 0;
}

tw_note tw_find_note(const char* owner, uint32_t type, const void* within) {
  search wanted = {owner, type, within};
  dl_iterate_phdr(search_file, &wanted);
  return wanted.found;
}

const void* tw_stay_loaded(const void* address) {
  Dl_info info;
  void* entry = NULL;
  if (!dladdr1(address, &info, &entry, RTLD_DL_LINKMAP)) return NULL;
  const char* name = ((const struct link_map*)entry)->l_name;
  /* The program itself has no name here. */
  if (name[0] != '\0') dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  return info.dli_fbase;
}
