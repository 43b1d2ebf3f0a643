// Object files and archives, for exports.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/function_ref.h"
#include "target/target.h"

namespace tw {

/// A table as a file holds it.
std::string_view bytes_of(const auto& table) {
  return {reinterpret_cast<const char*>(table.data()), table.size() * sizeof table[0]};
}

/// Data that a program only reads.
struct ObjectData {
  struct Piece {
    int64_t offset;
    std::string_view bytes;
  };
  /// The eight bytes at `offset` are to hold the address `addend` bytes past `symbol`.
  struct Pointer {
    int64_t offset;
    std::string symbol;
    int64_t addend;
  };

  std::string symbol;  ///< Of its start. It is global, but hidden outside a shared library.
  int64_t alignment = 1;
  int64_t bytes = 0;  ///< What no piece covers is zeros.
  std::vector<Piece> pieces;
  std::vector<Pointer> pointers;
};

/// An object file that holds `data`.
std::string data_object(Architecture architecture, const ObjectData& data);

// A model's weights are too large to hand to a linker. It gets a *hollow* section in their place,
// which has their size but no bytes, and they are written into its output.

inline constexpr std::string_view kHollowSection = ".lrodata.constants";
/// For a linker: gives the hollow section the last segment of a shared library.
inline constexpr std::string_view kHollowScript =
    "SECTIONS { .lrodata.constants : { *(.lrodata.constants) } } INSERT AFTER .bss";

/// An object file with a hollow section for `data`, which has no pointers. Its contents will never
/// be copied when they are loaded.
std::string hollow_object(Architecture architecture, const ObjectData& data);

/// A file's bytes around the contents of its hollow section.
struct Opening {
  std::string before;
  std::string after;
};

/// Of an object file or a shared library. Nothing if a linker has dropped the section as unused.
std::optional<Opening> open_hollow_section(std::string_view file);

/// The object in `bytes`, with `rename` applied to each global symbol, whether it defines that or
/// uses it. One that it defines becomes local if its new name is empty.
std::string rename_symbols(std::string_view bytes,
                           FunctionRef<std::string(const std::string&)> rename);

struct ArchiveMember {
  std::string name;
  std::string bytes;
};

/// A static library, with an index and no dates.
std::string write_archive(const std::vector<ArchiveMember>& members);

/// The same, of which the last member has a hollow section of so many bytes.
Opening write_open_archive(const std::vector<ArchiveMember>& members, int64_t hollow_bytes);

struct SharedLibraryInfo {
  bool is_native = false;  ///< It is for this machine's architecture.
  std::vector<std::string> defined;
};

/// Runs none of the library's code. Throws an `Error` that names `path` unless `bytes` are a whole
/// shared library.
SharedLibraryInfo inspect_library(std::string_view bytes, const std::string& path);

}  // namespace tw
