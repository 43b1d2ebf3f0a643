// From a primitive's struct to its entry in the catalog.
//
// A primitive has the name that it is `called`, a `doc`, its arguments as fields, and
// `apply(Editor&)`. The last `optional_count` fields may be left out; with `variadic`, Python
// passes the first field's items one by one. A field named `decision` is recorded as `apply` leaves
// it. One that rewrites the arithmetic says how far in a static function, `arithmetic`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/catalog.h"
#include "schedule/editor.h"
#include "schedule/index_map.h"

namespace tw {

/// How operands of type `T` are spelled, read and written. `decode` gives nothing on a mismatch.
template <class T>
struct Codec;

template <class T>
struct ExactCodec {
  static std::optional<T> decode(const Editor&, const Value& value) {
    return value.as<T>() != nullptr ? std::optional(*value.as<T>()) : std::nullopt;
  }
  static Value encode(const T& value) { return value; }
};

#define TW_EXACT_CODEC(T, spelling)                \
  template <>                                      \
  struct Codec<T> : ExactCodec<T> {                \
    static std::string type() { return spelling; } \
  };
TW_EXACT_CODEC(bool, "bool")
TW_EXACT_CODEC(std::string, "str")
TW_EXACT_CODEC(LoopRef, "Loop")
TW_EXACT_CODEC(BlockRef, "Block")
TW_EXACT_CODEC(SampleRef, "Sample")
#undef TW_EXACT_CODEC

template <>
struct Codec<int64_t> : ExactCodec<int64_t> {
  static std::string type() { return "int | Sample"; }
  static std::optional<int64_t> decode(const Editor& editor, const Value& value) {
    if (const auto* sample = value.as<SampleRef>()) return editor.resolve(*sample);
    return ExactCodec::decode(editor, value);
  }
};

template <>
struct Codec<double> : ExactCodec<double> {
  static std::string type() { return "float"; }
  static std::optional<double> decode(const Editor& editor, const Value& value) {
    if (const auto* whole = value.as<int64_t>()) return static_cast<double>(*whole);
    return ExactCodec::decode(editor, value);
  }
};

template <>
struct Codec<IndexMap> {
  static std::string type() { return "IndexMap"; }
  static std::optional<IndexMap> decode(const Editor& editor, const Value& value) {
    return decode_index_map(value, [&](SampleRef sample) { return editor.resolve(sample); });
  }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::string type() { return Codec<T>::type() + " | None"; }
  static std::optional<std::optional<T>> decode(const Editor& editor, const Value& value) {
    std::optional<std::optional<T>> result;
    if (value.as<std::monostate>() != nullptr) {
      result.emplace();
    } else if (auto inner = Codec<T>::decode(editor, value)) {
      result.emplace(std::move(inner));
    }
    return result;
  }
  static Value encode(const std::optional<T>& value) {
    return value ? Codec<T>::encode(*value) : Value();
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::string type() { return "Sequence[" + Codec<T>::type() + "]"; }
  static std::optional<std::vector<T>> decode(const Editor& editor, const Value& value) {
    if (value.as<Value::List>() == nullptr) return std::nullopt;
    std::vector<T> items;
    for (const Value& item : *value.as<Value::List>()) {
      auto decoded = Codec<T>::decode(editor, item);
      if (!decoded) return std::nullopt;
      items.push_back(std::move(*decoded));
    }
    return items;
  }
  static Value encode(const std::vector<T>& items) {
    Value::List list;
    for (const T& item : items) list.push_back(Codec<T>::encode(item));
    return list;
  }
};

template <class A, class B>
struct Codec<std::variant<A, B>> {
  static std::string type() { return Codec<A>::type() + " | " + Codec<B>::type(); }
  static std::optional<std::variant<A, B>> decode(const Editor& editor, const Value& value) {
    if (auto a = Codec<A>::decode(editor, value)) return std::move(*a);
    if (auto b = Codec<B>::decode(editor, value)) return std::move(*b);
    return std::nullopt;
  }
  static Value encode(const std::variant<A, B>& value) {
    return value.index() == 0 ? Codec<A>::encode(std::get<0>(value))
                              : Codec<B>::encode(std::get<1>(value));
  }
};

namespace detail {

template <class P>
using ResultOf = decltype(std::declval<P&>().apply(std::declval<Editor&>()));

template <class P>
Value apply_primitive(Editor& editor, std::vector<Value>& operands) {
  P step{};
  size_t position = 0;
  size_t decision = 0;
  each_named_field(step, [&]<class T>(std::string_view name, T& field) {
    if (name == "decision") decision = position;
    auto decoded = Codec<T>::decode(editor, operands[position++]);
    if (!decoded) {
      refuse(nullptr, "'{}' must be of type {}{}", name, Codec<T>::type(),
             std::is_same_v<T, BlockRef> ? "; block(name) gives one" : "");
    }
    field = std::move(*decoded);
  });
  Value result;
  if constexpr (std::is_void_v<ResultOf<P>>) {
    step.apply(editor);
  } else {
    result = Codec<ResultOf<P>>::encode(step.apply(editor));
  }
  if constexpr (requires { step.decision; }) {
    operands[decision] = Codec<decltype(step.decision)>::encode(step.decision);
  }
  return result;
}

template <class P>
Primitive define_one() {
  Primitive primitive{P::called, P::doc, {}, "None", &apply_primitive<P>};
  const P defaults{};
  size_t required = std::tuple_size_v<decltype(defaults.fields())>;
  if constexpr (requires { P::optional_count; }) required -= P::optional_count;
  each_named_field(defaults, [&]<class T>(std::string_view name, const T& field) {
    Parameter& parameter = primitive.parameters.emplace_back(Parameter{name, Codec<T>::type()});
    if constexpr (requires { Codec<T>::encode(field); }) {
      if (primitive.parameters.size() > required) parameter.fallback = Codec<T>::encode(field);
    }
  });
  if constexpr (requires { &P::arithmetic; }) primitive.arithmetic = &P::arithmetic;
  if constexpr (requires { P::variadic; }) primitive.parameters[0].variadic = true;
  if constexpr (!std::is_void_v<ResultOf<P>>) {
    std::string type = Codec<ResultOf<P>>::type();
    primitive.result_type = type.starts_with("Sequence") ? type.replace(0, 8, "list") : type;
  }
  return primitive;
}

}  // namespace detail

template <class... P>
std::vector<Primitive> define() {
  return {detail::define_one<P>()...};
}

// Each file under primitives/ defines one of these, and lists its structs there.
std::vector<Primitive> query_primitives();
std::vector<Primitive> sampling_primitives();
std::vector<Primitive> loop_primitives();
std::vector<Primitive> marking_primitives();
std::vector<Primitive> placement_primitives();
std::vector<Primitive> caching_primitives();
std::vector<Primitive> storage_primitives();
std::vector<Primitive> reduction_primitives();
std::vector<Primitive> rewrite_primitives();
std::vector<Primitive> tensorization_primitives();

}  // namespace tw
