// Lets a struct list its fields once, for everything that treats all fields alike.
#pragma once

#include <string_view>
#include <tuple>

/// Gives an aggregate `fields()`, a tuple of references, and `field_names`, their spelling.
/// The structured binding makes a forgotten field a compile error.
#define TW_FIELDS(...)                                          \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() {                                               \
    auto& [__VA_ARGS__] = *this;                                \
    return std::tie(__VA_ARGS__);                               \
  }                                                             \
  auto fields() const {                                         \
    const auto& [__VA_ARGS__] = *this;                          \
    return std::tie(__VA_ARGS__);                               \
  }

namespace tw {

template <class T>
concept HasFields = requires { T::field_names; };

/// Calls `visit(field)` on each field, in order.
template <class T, class Visit>
void each_field(T& object, const Visit& visit) {
  std::apply([&](auto&... field) { (visit(field), ...); }, object.fields());
}

/// Calls `visit(name, field)` on each field, in order.
template <class T, class Visit>
void each_named_field(T& object, const Visit& visit) {
  std::string_view names = T::field_names;
  each_field(object, [&](auto& field) {
    const size_t comma = names.find(", ");
    visit(names.substr(0, comma), field);
    if (comma != std::string_view::npos) names.remove_prefix(comma + 2);
  });
}

}  // namespace tw
