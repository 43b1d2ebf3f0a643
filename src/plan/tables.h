// C structs that point to one another. They can be used where they are, or written to an object.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/elf.h"

namespace tw {

/// Everything starts as zeros, and stays at its address. Each pointer that is to reach an object
/// file must lie in these tables, and be set through them.
class Tables {
 public:
  /// The first one that is made is at the start of the object's data.
  template <class T>
  T& make() {
    return *static_cast<T*>(allocate(sizeof(T)));
  }

  /// Points `field` to a new array.
  template <class T>
  std::span<T> array(const T*& field, size_t count) {
    auto* items = static_cast<T*>(allocate(count * sizeof(T)));
    point(field, items);
    return {items, count};
  }

  /// The same, for items that hold no pointer.
  template <class T>
  void copy(const T*& field, const std::vector<T>& items) {
    std::ranges::copy(items, array(field, items.size()).begin());
  }

  void text(const char*& field, std::string_view text);
  /// The list ends in a null.
  void texts(const char* const*& field, const std::vector<std::string>& texts);

  /// `target` is in these tables.
  template <class T>
  void point(const T*& field, const T* target) {
    field = target;
    pointers_.push_back({offset_of(&field), "", offset_of(target)});
  }

  /// In an object file, `field` will point `offset` bytes past another object's `symbol`.
  template <class Pointer>
  void refer(Pointer& field, std::string symbol, int64_t offset = 0) {
    pointers_.push_back({offset_of(&field), std::move(symbol), offset});
  }

  /// It is valid while the tables are.
  ObjectData data(const std::string& symbol) const;

 private:
  struct Part {
    std::vector<char> bytes;
    int64_t offset;
  };

  void* allocate(size_t bytes);
  int64_t offset_of(const void* address) const;

  std::map<const char*, Part> parts_;          ///< By their addresses.
  std::vector<ObjectData::Pointer> pointers_;  ///< With no symbol for those that stay within.
  int64_t bytes_ = 0;
};

}  // namespace tw
