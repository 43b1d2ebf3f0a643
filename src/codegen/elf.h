// Object files and archives, for exports.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/function_ref.h"
#include "target/target.h"

namespace tw {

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

/// An object file that holds `data`. Data with no pointer is never copied when it is loaded.
std::string data_object(Architecture architecture, const ObjectData& data);

/// The object in `bytes`, with `rename` applied to each global symbol, whether it defines that or
/// uses it.
std::string rename_symbols(std::string_view bytes,
                           FunctionRef<std::string(const std::string&)> rename);

struct ArchiveMember {
  std::string name;
  std::string bytes;
};

/// A static library, with an index and no dates.
std::string write_archive(const std::vector<ArchiveMember>& members);

struct SharedLibraryInfo {
  bool is_native = false;  ///< It is for this machine's architecture.
  std::vector<std::string> defined;
};

/// Runs none of the library's code. Throws an `Error` that names `path` unless `bytes` are a whole
/// shared library.
SharedLibraryInfo inspect_library(std::string_view bytes, const std::string& path);

}  // namespace tw
