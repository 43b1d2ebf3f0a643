// Plain data as bytes, for another process of the same release.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "support/error.h"
#include "support/fields.h"

namespace tw {

template <class T>
concept TupleLike = requires { sizeof(std::tuple_size<T>); };
template <class T>
concept OptionalLike = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class T>
void encode_into(std::string& bytes, const T& value) {
  if constexpr (HasFields<T>) {
    encode_into(bytes, value.fields());
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... part) { (encode_into(bytes, part), ...); }, value);
  } else if constexpr (std::is_scalar_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (OptionalLike<T>) {
    encode_into(bytes, value.has_value());
    if (value) encode_into(bytes, *value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    encode_into(bytes, value.size());
    bytes += value;
  } else {
    encode_into(bytes, value.size());
    for (const auto& item : value) encode_into(bytes, item);
  }
}

/// Takes the value's bytes off the front. `value` must be empty if it is a container.
template <class T>
void decode_from(std::string_view& bytes, T& value) {
  const auto require = [&](size_t size) {
    if (size > bytes.size()) fail("a message between the tuner and its worker is cut short");
  };
  const auto next = [&]<class Part>(Part part) {
    decode_from(bytes, part);
    return part;
  };
  if constexpr (HasFields<T>) {
    next(value.fields());
  } else if constexpr (TupleLike<T>) {
    std::apply([&](auto&... part) { (decode_from(bytes, part), ...); }, value);
  } else if constexpr (std::is_scalar_v<T>) {
    require(sizeof value);
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (OptionalLike<T>) {
    value = next(false) ? T(next(typename T::value_type())) : std::nullopt;
  } else {
    const size_t size = next(size_t{0});
    require(size);
    if constexpr (std::is_same_v<T, std::string>) {
      value = bytes.substr(0, size);
      bytes.remove_prefix(size);
    } else if constexpr (requires { typename T::mapped_type; }) {
      using Item = std::pair<typename T::key_type, typename T::mapped_type>;
      for (size_t i = 0; i < size; ++i) value.insert(next(Item()));
    } else if constexpr (requires { typename T::key_type; }) {
      for (size_t i = 0; i < size; ++i) value.insert(next(typename T::key_type()));
    } else {
      value.resize(size);
      for (auto& item : value) decode_from(bytes, item);
    }
  }
}

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  encode_into(bytes, message);
  return bytes;
}

template <class Message>
Message decode(std::string_view bytes) {
  Message message;
  decode_from(bytes, message);
  return message;
}

}  // namespace tw
