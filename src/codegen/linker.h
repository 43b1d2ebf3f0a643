#pragma once

#include <memory>
#include <string_view>

#include "runtime/core/core.h"

namespace tw {

/// An object file, linked into this process for as long as this lives. It can reach only the
/// runtime's core and a fixed few functions of the C library.
class LinkedObject {
 public:
  explicit LinkedObject(std::string_view bytes);
  LinkedObject(const LinkedObject&) = delete;
  LinkedObject& operator=(const LinkedObject&) = delete;
  ~LinkedObject();

  /// Throws an `Error` if the object cannot be linked or has no such entry.
  tw_entry entry(std::string_view name);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace tw
