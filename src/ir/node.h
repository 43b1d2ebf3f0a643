// Shared, immutable-looking nodes with copy-on-write handles.
//
// A node is a plain struct. It is edited in place only through a handle that is its sole owner,
// so what any other holder sees never changes.
#pragma once

#include <atomic>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "support/dtype.h"
#include "support/error.h"

namespace tw {

/// The type of an expression: a scalar, or a vector of `lanes` scalars.
struct Type {
  DType scalar = DType::index;
  uint16_t lanes = 1;

  constexpr Type() = default;
  constexpr Type(DType scalar, int lanes = 1) : scalar(scalar), lanes(lanes) {}
  bool operator==(const Type&) const = default;
};

// Each list gives every node of its family once; the enumerations and the dispatch derive from it.
// clang-format off
#define TW_EXPR_NODES(X) \
  X(IntImm) X(FloatImm) X(Variable) X(Unary) X(Binary) X(MulAdd) X(Cast) X(Select) X(Load) \
  X(CheckedIndex) X(Ramp) X(Broadcast) X(Shuffle) X(ReduceLanes) X(Instruction) X(Context) \
  X(ThreadIndex) X(WarpShuffle) X(Reduce) X(Fit)
#define TW_STMT_NODES(X) \
  X(For) X(Block) X(Store) X(Seq) X(If) X(Let) X(Allocate) X(Team) X(Prefetch) X(Launch) X(Barrier) \
  X(Copy) X(Fence) X(Settle) X(MatrixLoad) X(MatrixMultiply) X(TileStep)
// clang-format on

#define TW_ENUMERATE(Name) Name,
enum class NodeKind : uint8_t { TW_EXPR_NODES(TW_ENUMERATE) TW_STMT_NODES(TW_ENUMERATE) };
#undef TW_ENUMERATE

namespace detail {

struct Header {
  std::atomic<uint32_t> owners;
  NodeKind kind;
  Type type;  // Of an expression.
};

template <class T>
struct Node : Header {
  Node(Type type, T&& fields) : Header{1, T::node_kind, type}, value(std::move(fields)) {}
  T value;
};

/// Drops one owner, and frees the node with its last.
void release(Header* node) noexcept;

}  // namespace detail

/// What `Expr` and `Stmt` have in common. A default handle is empty.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) : node_(other.node_) {
    if (node_ != nullptr) node_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  Handle(Handle&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Handle() {
    if (node_ != nullptr) detail::release(node_);
  }

  bool defined() const { return node_ != nullptr; }
  NodeKind kind() const { return node_->kind; }
  bool unique() const { return node_->owners.load(std::memory_order_acquire) == 1; }
  /// The node's identity. After an in-place edit, the same address does not mean unchanged.
  const void* address() const { return node_; }
  bool same_as(const Handle& other) const { return node_ == other.node_; }

  /// The node's fields if it is a `T`, else null.
  template <class T>
  const T* as() const {
    if (node_ == nullptr || node_->kind != T::node_kind) return nullptr;
    return &static_cast<const detail::Node<T>*>(node_)->value;
  }

 protected:
  detail::Header* node_ = nullptr;
};

/// A handle to a node that is known to be a `T`.
template <class T>
class Ref : public T::Family {
 public:
  Ref() = default;
  explicit Ref(T fields, Type type = {}) {
    this->node_ = new detail::Node<T>(type, std::move(fields));
  }
  explicit Ref(typename T::Family handle) : T::Family(std::move(handle)) {
    TW_CHECK(this->template as<T>() != nullptr);
  }

  const T& operator*() const { return value(); }
  const T* operator->() const { return &value(); }
  bool operator==(const Ref& other) const { return this->same_as(other); }

  /// The fields, to be changed. A shared node is copied first, and its children become shared.
  T& edit() {
    if (!this->unique()) *this = Ref(T(value()), this->node_->type);
    return value();
  }

  /// Moves the fields out of a unique node, or copies the handles of a shared one.
  T take() && {
    const Ref self = std::move(*this);
    if (self.unique()) return std::move(self.value());
    return self.value();
  }

 private:
  T& value() const { return static_cast<detail::Node<T>*>(this->node_)->value; }
};

/// Names a struct as a node of the family `Expr` or `Stmt`.
#define TW_NODE(Name, Base) \
  using Family = Base;      \
  static constexpr NodeKind node_kind = NodeKind::Name

/// A number that nothing else in this process has: the identity of a variable, buffer or block.
uint64_t fresh_id();

}  // namespace tw
