#include "schedule/catalog.h"

#include <algorithm>

#include "schedule/editor.h"
#include "schedule/index_map.h"
#include "schedule/primitives.h"

namespace tw {
namespace {

/// How operands of type `T` are spelled and read. `decode` gives nothing on a mismatch.
template <class T>
struct Codec;

template <class T>
struct ExactCodec {
  static std::optional<T> decode(const Editor&, const TraceValue& value) {
    return value.as<T>() != nullptr ? std::optional(*value.as<T>()) : std::nullopt;
  }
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
  static std::optional<int64_t> decode(const Editor& editor, const TraceValue& value) {
    if (const auto* sample = value.as<SampleRef>()) return editor.resolve(*sample);
    return ExactCodec::decode(editor, value);
  }
};

template <>
struct Codec<double> : ExactCodec<double> {
  static std::string type() { return "float"; }
  static std::optional<double> decode(const Editor& editor, const TraceValue& value) {
    if (const auto* whole = value.as<int64_t>()) return static_cast<double>(*whole);
    return ExactCodec::decode(editor, value);
  }
};

template <>
struct Codec<IndexMap> {
  static std::string type() { return "IndexMap"; }
  static std::optional<IndexMap> decode(const Editor& editor, const TraceValue& value) {
    return decode_index_map(value, [&](SampleRef sample) { return editor.resolve(sample); });
  }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::string type() { return Codec<T>::type() + " | None"; }
  static std::optional<std::optional<T>> decode(const Editor& editor, const TraceValue& value) {
    std::optional<std::optional<T>> result;
    if (value.as<std::monostate>() != nullptr) {
      result.emplace();
    } else if (auto inner = Codec<T>::decode(editor, value)) {
      result.emplace(std::move(inner));
    }
    return result;
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::string type() { return "Sequence[" + Codec<T>::type() + "]"; }
  static std::optional<std::vector<T>> decode(const Editor& editor, const TraceValue& value) {
    if (value.as<TraceValue::List>() == nullptr) return std::nullopt;
    std::vector<T> items;
    for (const TraceValue& item : *value.as<TraceValue::List>()) {
      auto decoded = Codec<T>::decode(editor, item);
      if (!decoded) return std::nullopt;
      items.push_back(std::move(*decoded));
    }
    return items;
  }
};

template <class A, class B>
struct Codec<std::variant<A, B>> {
  static std::string type() { return Codec<A>::type() + " | " + Codec<B>::type(); }
  static std::optional<std::variant<A, B>> decode(const Editor& editor, const TraceValue& value) {
    if (auto a = Codec<A>::decode(editor, value)) return std::move(*a);
    if (auto b = Codec<B>::decode(editor, value)) return std::move(*b);
    return std::nullopt;
  }
};

template <class P>
TraceValue apply_primitive(Editor& editor, std::vector<TraceValue>& operands) {
  P step{};
  size_t position = 0;
  each_named_field(step, [&]<class T>(std::string_view name, T& field) {
    auto decoded = Codec<T>::decode(editor, operands[position++]);
    if (!decoded) {
      refuse(nullptr, "'{}' must be of type {}{}", name, Codec<T>::type(),
             std::is_same_v<T, BlockRef> ? "; block(name) gives one" : "");
    }
    field = std::move(*decoded);
  });
  TraceValue result;
  if constexpr (std::is_void_v<ResultOf<P>>) {
    step.apply(editor);
  } else {
    result = step.apply(editor);
  }
  if constexpr (requires { step.decision; })
    operands[*find_primitive(P::called)->decision] = step.decision;
  return result;
}

template <class P>
Primitive define_one() {
  Primitive primitive{P::called, P::doc, {}, "None", &apply_primitive<P>};
  const P defaults{};
  each_named_field(defaults, [&]<class T>(std::string_view name, const T& field) {
    if (name == "decision") primitive.decision = primitive.parameters.size();
    Parameter& parameter = primitive.parameters.emplace_back(Parameter{name, Codec<T>::type()});
    if constexpr (std::is_convertible_v<T, TraceValue>) {
      if (primitive.parameters.size() > required_count<P>()) parameter.fallback = TraceValue(field);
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

template <class... P>
std::vector<Primitive> define() {
  return {define_one<P>()...};
}

}  // namespace

std::span<const Primitive> primitives() {
  using namespace prim;
  static const std::vector<Primitive> all =
      define<GetBlock, GetLoops, GetChildren, GetProducers, GetConsumers, Rewrite,
             SampleCategorical, SamplePerfectTile, SampleTile, SampleComputeLocation, Split, Fuse,
             Reorder, Merge, LoopPartition, AddUnitLoop, TransformBlockLayout, Parallel, Bind,
             Vectorize, Unroll, PrefetchAhead, PrefetchFollowing, StreamStores, Blockize, Annotate,
             Unannotate, EnterPostproc, ComputeAt, ReverseComputeAt, ComputeInline,
             ReverseComputeInline, CacheRead, CacheWrite, Reindex, CachePadded, CacheTerms,
             Distribute, CacheSteps, SetScope, StorageAlign, TransformLayout, RollingBuffer,
             PipelineFetch, SwizzleRows, DecomposeReduction, Rfactor, ExpandReduction, PadEinsum,
             OnlineSoftmax, RunningSoftmax, Winograd, CacheFields, CastOperands, Tensorize>();
  return all;
}

const Primitive* find_primitive(std::string_view name) {
  const auto all = primitives();
  const auto found = std::ranges::find(all, name, &Primitive::name);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace tw
