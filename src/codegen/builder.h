// Machine operations on typed values: a thin layer over LLVM's instruction builder. The kernel
// language's meaning is built on top of it, in files that need none of LLVM's slow headers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "support/function_ref.h"
#include "target/target.h"

namespace llvm {
class MDNode;
class Module;
class TargetMachine;
class Value;
}  // namespace llvm

namespace tw::cpu {

class SsaBuilder;

/// A scalar or vector in the function being built. A narrow float is held as its bits.
struct SsaValue {
  llvm::Value* raw = nullptr;
  Type type;
  SsaBuilder* builder = nullptr;

  bool defined() const { return raw != nullptr; }
  DType dtype() const { return type.scalar; }
  int lanes() const { return type.lanes; }
  /// A constant of the same type, in every lane.
  SsaValue like(double number) const;
  SsaValue like_bits(int64_t bits) const;
};

/// One instruction each, chosen by the operands' type. Integer division truncates, and is
/// undefined by zero or on overflow, as is a shift by the width or more.
enum class Op : uint8_t { add, sub, mul, div, bit_and, bit_or, bit_xor, shl, shr, lt, le, eq, ne };
SsaValue apply(Op op, SsaValue a, SsaValue b);

#define TW_VALUE_OPERATOR(symbol, op, left, right)                                               \
  inline SsaValue operator symbol(SsaValue a, SsaValue b) { return apply(Op::op, left, right); } \
  inline SsaValue operator symbol(SsaValue a, double b) { return a symbol a.like(b); }
TW_VALUE_OPERATOR(+, add, a, b)
TW_VALUE_OPERATOR(-, sub, a, b)
TW_VALUE_OPERATOR(*, mul, a, b)
TW_VALUE_OPERATOR(/, div, a, b)
TW_VALUE_OPERATOR(&, bit_and, a, b)
TW_VALUE_OPERATOR(|, bit_or, a, b)
TW_VALUE_OPERATOR(^, bit_xor, a, b)
TW_VALUE_OPERATOR(<<, shl, a, b)
TW_VALUE_OPERATOR(>>, shr, a, b)
TW_VALUE_OPERATOR(<, lt, a, b)
TW_VALUE_OPERATOR(<=, le, a, b)
TW_VALUE_OPERATOR(>, lt, b, a)
TW_VALUE_OPERATOR(>=, le, b, a)
TW_VALUE_OPERATOR(==, eq, a, b)
TW_VALUE_OPERATOR(!=, ne, a, b)
#undef TW_VALUE_OPERATOR
SsaValue operator-(SsaValue a);
SsaValue operator~(SsaValue a);

/// Evaluates both sides. A scalar condition may choose between vectors.
SsaValue blend(SsaValue condition, SsaValue if_true, SsaValue if_false);
/// The same, and it is never made a branch.
SsaValue blend_unpredictably(SsaValue condition, SsaValue if_true, SsaValue if_false);
SsaValue is_nan(SsaValue a);
/// `a * b + c`, rounded once if the target can.
SsaValue mul_add(SsaValue a, SsaValue b, SsaValue c);
/// One of LLVM's intrinsics whose operands and result have one type: "sqrt", "copysign".
SsaValue intrinsic(std::string_view name, std::initializer_list<SsaValue> operands);
/// The machine's own conversion. A float must fit the integer that it becomes, and `f16` converts
/// only to and from `f32`, where `SsaBuilder::converts_f16` allows.
SsaValue convert(DType type, SsaValue a);
/// The same bits as another type, in as many lanes as they fill.
SsaValue reinterpret(DType type, SsaValue a);

SsaValue splat(SsaValue scalar, int lanes);
SsaValue lane_of(SsaValue vector, int lane);
/// The vector of `make(lane)`.
SsaValue from_lanes(int lanes, FunctionRef<SsaValue(int)> make);
/// Lane i of the result is lane `pick(i)` of `a` followed by `b`, or unspecified for -1.
SsaValue permute(SsaValue a, SsaValue b, int lanes, FunctionRef<int(int)> pick);
/// The lanes [first, first + count).
SsaValue lanes_from(SsaValue vector, int first, int count);
/// The same vector. If it takes several registers, all are computed before any is used.
SsaValue in_step(SsaValue vector);
SsaValue any_lane(SsaValue mask);
bool is_constant(SsaValue a);
/// The lanes of a constant of integers or booleans; empty for any other value.
std::vector<int64_t> constant_lanes(SsaValue a);
/// Their one value, if they are all the same.
std::optional<int64_t> uniform_constant(SsaValue a);

/// Elements in memory. Those of different regions are taken never to overlap.
struct Address {
  SsaValue pointer;
  DType element = DType::u8;
  llvm::MDNode* region = nullptr;  ///< Null for memory that may overlap any other.

  /// `index` elements further on; a vector index gives a vector of addresses. Only an address that
  /// is sure to be accessed may be called `in_bounds`.
  Address at(SsaValue index, bool in_bounds) const;
  Address at(int64_t index, bool in_bounds) const;
};

// A scalar address stands for consecutive elements. A lane that is off in `mask` touches no memory
// and reads as 0.
SsaValue read(const Address& address, int lanes = 1, SsaValue mask = {});
void write(const Address& address, SsaValue value, SsaValue mask = {});
/// Writes past the caches, to an address that is a multiple of `alignment`.
void write_streaming(const Address& address, SsaValue value, int alignment);
void prefetch(const Address& address);

/// Adds functions to a module. Each returns an `i32` status.
class SsaBuilder {
 public:
  using Emit = FunctionRef<void()>;

  SsaBuilder(llvm::Module& module, const llvm::TargetMachine& machine, const Target& target);
  SsaBuilder(const SsaBuilder&) = delete;
  SsaBuilder& operator=(const SsaBuilder&) = delete;
  ~SsaBuilder();

  const Target& target() const { return target_; }
  bool converts_f16() const;

  SsaValue integer(Type type, int64_t value);
  /// A constant of any type but `pointer`, in every lane.
  SsaValue number(Type type, double value);

  struct FunctionOptions {
    bool exported = false;
    bool fence_on_return = false;
    std::string_view call_on_return;  ///< If not empty, a function for `perform`.
  };
  /// Defines a function of three pointers, even in the midst of another, and gives its address.
  SsaValue function(std::string_view name, FunctionOptions options,
                    FunctionRef<void(std::span<const SsaValue>)> body);
  /// Emits at the start of the function, so that the results can be used anywhere in it.
  void at_entry(Emit emit);
  /// Calls a C function. A `pure` one neither reads nor writes memory that the kernel can see.
  SsaValue call(std::string_view name, DType result, std::span<const SsaValue> arguments,
                bool pure = false);

  /// Calls a function that gives nothing.
  void perform(std::string_view name, std::span<const SsaValue> arguments = {});

  /// The body of an intrinsic's function, on its accumulators and operands.
  SsaValue instruction(const Intrinsic& intrinsic, std::span<const SsaValue> arguments);

  void branch(SsaValue condition, Emit if_true, Emit if_false);
  SsaValue choose(SsaValue condition, FunctionRef<SsaValue()> if_true,
                  FunctionRef<SsaValue()> if_false);
  /// Runs `body` for each value in [begin, end).
  void loop(SsaValue begin, SsaValue end, FunctionRef<void(SsaValue)> body);
  void repeat_while(FunctionRef<SsaValue()> condition, Emit body);
  /// For failures: the path that returns is laid out as the unlikely one.
  void return_if(SsaValue condition, SsaValue status);
  /// Calls a function of the runtime, and returns its status if that is not 0.
  void call_or_fail(std::string_view name, std::span<const SsaValue> arguments);

  /// Memory in the function's frame, on a cache line.
  SsaValue stack_memory(int64_t bytes);
  /// Says that stack memory is dead outside `body`, so that it carries no value around a loop.
  void with_lifetime(SsaValue memory, int64_t bytes, Emit body);
  llvm::MDNode* new_region();
  /// Stops the compiler from moving accesses across this point, whatever their regions.
  void compiler_fence();
  /// Makes streaming stores visible to other threads.
  void memory_fence();

  /// LLVM's side, for the operations above.
  struct State;
  State& state() { return *state_; }

 private:
  const Target& target_;
  std::unique_ptr<State> state_;
};

}  // namespace tw::cpu
