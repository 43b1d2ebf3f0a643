#include "api/values.h"

#include "support/lists.h"

namespace tw {
namespace {

/// The two forms have the same alternatives in the same order.
template <class To, class From, size_t kIndex = 0>
To convert(const From& from) {
  static_assert(std::variant_size_v<typename To::variant> ==
                std::variant_size_v<typename From::variant>);
  using Item = std::variant_alternative_t<kIndex, typename To::variant>;
  const auto* item = std::get_if<kIndex>(&from);
  if constexpr (std::is_same_v<Item, typename To::List>) {
    return mapped(*item, convert<To, From>);
  } else {
    if (item == nullptr) return convert<To, From, kIndex + 1>(from);
    if constexpr (requires { item->slot; }) {
      return Item{item->step, item->slot};
    } else {
      return *item;
    }
  }
}

}  // namespace

TraceValue to_internal(const experimental::Value& value) { return convert<TraceValue>(value); }
experimental::Value to_public(const TraceValue& value) {
  return convert<experimental::Value>(value);
}

}  // namespace tw
