#include "ir/equal.h"

#include <bit>
#include <unordered_map>

#include "ir/dispatch.h"
#include "ir/intrinsic.h"
#include "support/hash.h"

namespace tw {
namespace {

using detail::dispatch;
using detail::kIsChild;
using detail::kIsVector;

uint64_t code_of(Type type) { return static_cast<uint64_t>(type.scalar) << 16 | type.lanes; }

template <class T>
std::strong_ordering order(const T& a, const T& b) {
  auto result = std::strong_ordering::equal;
  if constexpr (std::is_base_of_v<Expr, T>) {
    result = compare(a, b);
  } else if constexpr (std::is_same_v<T, Buffer>) {
    result = a->id <=> b->id;
  } else if constexpr (std::is_same_v<T, double>) {
    result = std::bit_cast<uint64_t>(a) <=> std::bit_cast<uint64_t>(b);
  } else if constexpr (kIsVector<T>) {
    result = a.size() <=> b.size();
    for (size_t i = 0; std::is_eq(result) && i < a.size(); ++i) result = order(a[i], b[i]);
  } else if constexpr (HasFields<T>) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      std::ignore =
          (std::is_eq(result = order(std::get<I>(a.fields()), std::get<I>(b.fields()))) && ...);
    }(std::make_index_sequence<std::tuple_size_v<decltype(a.fields())>>{});
  } else {
    result = a <=> b;
  }
  return result;
}

/// Writes a tree as words, in which what it binds is numbered in order of binding. Two trees are
/// structurally equal exactly if their words are.
class Encoder {
 public:
  template <class T>
  static std::vector<uint64_t> encode(const T& root) {
    Encoder encoder;
    encoder.add(root);
    return std::move(encoder.words_);
  }

 private:
  template <class T>
  void add(const T& field) {
    if constexpr (kIsChild<T>) {
      add_node(field);
    } else if constexpr (std::is_same_v<T, Var>) {
      bind(field->id);
      add(code_of(field.type()));
    } else if constexpr (std::is_same_v<T, Variable>) {
      refer(field.id);
    } else if constexpr (std::is_same_v<T, Buffer>) {
      refer(field->id);
    } else if constexpr (std::is_same_v<T, const Intrinsic*>) {
      add(field != nullptr ? field->name : std::string());
    } else if constexpr (std::is_same_v<T, double>) {
      add(std::bit_cast<uint64_t>(field));
    } else if constexpr (kIsVector<T> || std::is_same_v<T, std::string>) {
      add(field.size());
      for (const auto& item : field) add(item);
    } else if constexpr (std::is_same_v<T, Func>) {
      // The body refers to the old values, so they are bound before it.
      add(field.old_values.size());
      for (const OldValue& old : field.old_values) bind(old.buffer->id);
      each_field(field, [&](const auto& inner) { add(inner); });
    } else if constexpr (HasFields<T>) {
      if constexpr (std::is_same_v<T, Allocate> || std::is_same_v<T, Param> ||
                    std::is_same_v<T, Temp>) {
        bind(field.buffer->id);
        add(field.buffer->dtype);
        add(field.buffer->shape);
      }
      each_field(field, [&](const auto& inner) { add(inner); });
    } else if constexpr (!std::is_same_v<T, BlockId>) {
      words_.push_back(static_cast<uint64_t>(field));
    }
  }

  template <class Family>
  void add_node(const Family& node) {
    add(node.defined());
    if (!node.defined()) return;
    add(node.kind());
    if constexpr (std::is_same_v<Family, Expr>) add(code_of(node.type()));
    dispatch<Family>(node.kind(),
                     [&]<class T>(std::type_identity<T>) { add(*node.template as<T>()); });
  }

  void bind(uint64_t id) {
    numbers_[id] = ++bindings_;
    refer(id);
  }

  void refer(uint64_t id) {
    const auto bound = numbers_.find(id);
    add(bound == numbers_.end() ? ~id : bound->second);
  }

  std::vector<uint64_t> words_;
  std::unordered_map<uint64_t, uint64_t> numbers_;
  uint64_t bindings_ = 0;
};

}  // namespace

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.same_as(b)) return std::strong_ordering::equal;
  if (!a.defined() || !b.defined()) return a.defined() <=> b.defined();
  if (a.kind() != b.kind()) return a.kind() <=> b.kind();
  if (a.type() != b.type()) return code_of(a.type()) <=> code_of(b.type());
  return dispatch<Expr>(
      a.kind(), [&]<class T>(std::type_identity<T>) { return order(*a.as<T>(), *b.as<T>()); });
}

bool equal(const Stmt& a, const Stmt& b) { return Encoder::encode(a) == Encoder::encode(b); }

bool equal(const Func& a, const Func& b) { return Encoder::encode(a) == Encoder::encode(b); }

uint64_t structural_hash(const Func& func) {
  uint64_t hash = 0;
  for (const uint64_t word : Encoder::encode(func)) hash = hash_combine(hash, word);
  return hash;
}

}  // namespace tw
