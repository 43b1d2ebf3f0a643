// Looking up what a user has named.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "support/error.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw {

/// The position in `items` of the one whose `name_of` is `name`. Throws an `Error` such as "'f' has
/// no input named 'x'; it has a, b", with no more than `most` names.
template <class List, class Name>
size_t find_named(std::string_view owner, std::string_view kind, const std::string& name,
                  const List& items, const Name& name_of, size_t most = SIZE_MAX) {
  const auto found = std::ranges::find(items, name, name_of);
  if (found != items.end()) return found - items.begin();
  const auto names = mapped(items, [&](const auto& item) { return std::invoke(name_of, item); });
  fail("'{}' has no {} named '{}'; it has {}", owner, kind, name,
       names.empty() ? "none" : abridged(names, most));
}

}  // namespace tw
