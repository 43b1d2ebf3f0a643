#include "front/lang/elaborate.h"

#include <cmath>
#include <limits>
#include <set>
#include <span>

#include "front/lang/check.h"
#include "front/lang/operations.h"
#include "front/lang/parser.h"
#include "front/lang/typing.h"
#include "ir/build.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;
using program::arithmetic_type;
using program::converted;
using program::Origins;

/// The type in which floats that adapt are computed, for a result of `type`.
DType floats_for(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

Expr related(std::string_view relation, Expr a, Expr b) {
  if (relation[0] == '>') std::swap(a, b);
  if (relation == "==") return eq(std::move(a), std::move(b));
  if (relation == "!=") return binary(BinaryOp::ne, std::move(a), std::move(b));
  if (a.dtype() == DType::boolean) {
    a = cast(DType::u8, std::move(a));
    b = cast(DType::u8, std::move(b));
  }
  return relation.ends_with('=') ? le(std::move(a), std::move(b)) : lt(std::move(a), std::move(b));
}

/// The value of sums, products and powers of whole literals, with no limit of 64 bits.
std::optional<long double> literal_arithmetic(const Term& term) {
  if (term.kind == Kind::integer) return term.integer;
  if (term.kind != Kind::infix && term.kind != Kind::prefix) return std::nullopt;
  const auto a = term.kind == Kind::infix ? literal_arithmetic(term.operands[0]) : 0;
  const auto b = a ? literal_arithmetic(term.operands.back()) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (term.word == "+") return *a + *b;
  if (term.word == "-") return *a - *b;
  if (term.word == "*") return *a * *b;
  if (term.word == "<<") return *a * std::exp2(*b);
  return term.word == "**" ? std::optional(std::pow(*a, *b)) : std::nullopt;
}

bool has_huge_constant(const Term& term) {
  const std::optional<long double> exact = literal_arithmetic(term);
  if (exact) return std::abs(*exact) > std::numeric_limits<int64_t>::max();
  // Hashes wrap on purpose, and then take some of the bits.
  return term.kind == Kind::infix && term.word != "&" && term.word != "%" && term.word != ">>" &&
         any_of(term.operands, has_huge_constant);
}

/// Empty if there is none.
program::Output output_named(const std::vector<program::Output>& outputs, const std::string& name) {
  const auto found = std::ranges::find(outputs, name, &program::Output::name);
  return found != outputs.end() ? *found : program::Output();
}

class Elaborator {
 public:
  /// With no `origins`, nothing is noted.
  Elaborator(const KernelSyntax& kernel, const std::vector<Size>& sizes, Origins* origins)
      : origins_(origins), default_float_(default_float(kernel)) {
    for (const Size& size : sizes) integers_[size.var->name] = size.var;
  }

  /// What each tensor's name stands for now.
  std::map<std::string, Buffer> tensors;

  Buffer declare(const TensorDeclaration& declared) {
    const Buffer tensor(declared.name.text, declared.dtype,
                        mapped(declared.shape, [&](const Term& extent) { return value(extent); }));
    note(tensor, declared.name);
    for (int d = 0; const Term& extent : declared.shape) note(tensor, d++, extent);
    return tensor;
  }

  /// For a scan of several tensors, each of which may be read before it is defined. `outputs` has
  /// those that are declared already.
  void declare_scan(std::span<const Definition> definitions,
                    const std::vector<program::Output>& outputs) {
    for (const Definition& definition : definitions) {
      const Name& name = definition.tensor;
      Buffer& tensor = tensors[name.text] = output_named(outputs, name.text).tensor;
      if (!tensor.defined()) {
        tensor = Buffer(name.text, definition.stored,
                        mapped(definition.indices, [&](const Range& r) { return value(*r.end); }));
        note(tensor, name);
      }
      joint_.insert(tensor);
    }
  }

  /// `self` is the tensor if it has been declared, and `old` its value so far if it has one.
  program::Op define(const Definition& definition, Buffer self, const Buffer& old) {
    program::IndexRanges ranges;
    for (const Range& range : definition.indices) {
      ranges.push_back(enter(range));
      if (!range.end) ranges.back().end = self->shape[ranges.size() - 1];
    }
    const Name& name = definition.tensor;
    if (!self.defined()) {
      self = Buffer(name.text, definition.stored, program::ends_of(ranges));
      note(self, name);
    }
    defining_ = self;
    tensors[name.text] = old.defined() && !definition.scatter ? old : self;
    program::Op op = {self};
    if (const std::optional<Scatter>& scatter = definition.scatter) {
      const Reducer combine = combiner_of(scatter->assignment.text);
      const DType type = arithmetic_type(self->dtype);
      const Expr target = read({Kind::read, name.at, name.text, scatter->subscripts}, type);
      op.how = program::Update{
          old, ranges, target, combine,
          combine == Reducer::none ? stored(definition.value) : value_as(type, definition.value)};
    } else {
      op.how = program::Define{ranges, stored(definition.value), definition.scan_size > 1};
    }
    tensors[name.text] = self;
    return op;
  }

 private:
  /// The tensor and the dimension that a subscript was written for, if it has been moved.
  using Axis = decltype(program::Origin::subscript_of);

  template <class Holder>
  void note(const Holder& holder, int part, const Term& term, const Axis& axis = {}) {
    if (origins_ != nullptr) origins_->note(holder, part, {term.at, quote(term), axis});
  }

  template <class Holder>
  void note(const Holder& holder, const Name& name) {
    if (origins_ != nullptr) origins_->note(holder, Origins::kWhole, {name.at, name.text});
  }

  IndexRange enter(const Range& range) {
    IndexRange own = {new_var(range.index.text), range.start ? value(*range.start) : Expr(),
                      range.end ? value(*range.end) : Expr()};
    note(own.var, range.index);
    if (range.start) note(own.var, Origins::kStart, *range.start);
    if (range.end) note(own.var, Origins::kEnd, *range.end);
    integers_[range.index.text] = own.var;
    return own;
  }

  /// The value of the tensor that is being defined.
  Expr stored(const Term& term) {
    const DType type = defining_->dtype;
    // Going by way of `f32` would round twice.
    if (is_narrow_float(type) && term.type.dtype == DType::f64)
      return program::as_stored(type, value(term));
    Expr result = value_as(arithmetic_type(type), term);
    // A reduction under a cast has a stage of its own, which schedules name, even if it needs none.
    if (term.kind == Kind::call && result.as<Reduce>() != nullptr &&
        !loads_from(result, defining_) && !joint_.contains(defining_))
      return Ref<Cast>(Cast{result}, result.type());
    return result;
  }

  /// A float that adapts is computed in the type `floats`, and such an integer is an `index`.
  Expr value(const Term& term, DType floats = DType::f32) {
    const DType type = term.type.adapts_as_float()     ? floats
                       : term.type.adapts_as_integer() ? DType::index
                                                       : term.type.dtype;
    const auto operand = [&](size_t i) { return value_as(type, term.operands[i]); };
    switch (term.kind) {
      case Kind::integer: return int_imm(type, static_cast<int64_t>(term.integer));
      case Kind::real:
        if (std::isinf(round_to(type, term.real)) && !std::isinf(term.real)) {
          return refused(type, term,
                         fmt::format("{} does not fit in {}; write 'inf', or compute in f64",
                                     quote(term), name_of(type)));
        }
        return float_imm(type, term.real);
      case Kind::name: return integers_.at(term.word);
      case Kind::read: return read(term, type);
      case Kind::prefix:
        if (is_lowest_integer(term)) return Interval::kLowest;
        return prefixed(term.word == "-", operand(0));
      case Kind::infix: {
        const Expr a = operand(0);
        return binary(binary_op(term.word), a, operand(1));
      }
      case Kind::logical: {
        const Expr a = operand(0);
        return program::logical(a, term.word == "and", operand(1));
      }
      case Kind::comparison: {
        const DType compared = floats_compared(term);
        return comparisons(term, 0, value(term.operands[0], compared), compared);
      }
      case Kind::choice: {
        const Expr condition = value(term.operands[1]);
        const Expr if_true = operand(0);
        return select(condition, if_true, operand(2));
      }
      case Kind::call: return call(term, type);
      case Kind::reduction: return reduction(term, type);
      case Kind::type:
      case Kind::where: break;
    }
    internal_error("unknown kind of term");
  }

  Expr value_as(DType type, const Term& term) {
    return adapted(type, value(term, floats_for(type)), term);
  }

  Expr adapted(DType type, const Expr& e, const Term& term) {
    if (e.dtype() != DType::index || type == DType::index) return converted(type, e);
    // Converting each side keeps `1 if c else 0` out of 64-bit lanes.
    if (term.kind == Kind::choice) {
      const Select& choice = *e.as<Select>();
      const Expr if_true = adapted(type, choice.if_true, term.operands[0]);
      return select(choice.condition, if_true, adapted(type, choice.if_false, term.operands[2]));
    }
    if (is_float(type)) return as_float(type, e, term);
    const Interval room = program::values_of(type);
    if (const auto whole = as_int(e); whole && *whole >= room.lo && *whole <= room.hi)
      return int_imm(type, *whole);
    Expr fitted = fit(type, e);
    note(fitted, Origins::kWhole, term);
    return fitted;
  }

  /// Where it meets a float, 10 ** 20 must not wrap.
  Expr as_float(DType type, const Expr& e, const Term& term) const {
    if (e.dtype() != DType::index || !has_huge_constant(term)) return converted(type, e);
    if (const auto exact = literal_arithmetic(term))
      return float_imm(type, static_cast<double>(*exact));
    return refused(
        type, term,
        fmt::format("'{}' holds a constant that does not fit in i64; write it as a float",
                    quote(term)));
  }

  /// Stands for a term that has no value. That is an error unless the sizes rule it out.
  Expr refused(DType type, const Term& term, std::string message) const {
    if (origins_ == nullptr) throw Error(message);
    Expr nothing = cast(type, Expr(0));
    origins_->note(nothing, Origins::kRefusal, {term.at, std::move(message)});
    return nothing;
  }

  static Expr prefixed(bool negates, const Expr& a) {
    if (a.dtype() == DType::index) return (negates ? 0 : -1) - a;
    if (const auto* real = a.as<FloatImm>()) return float_imm(a.dtype(), -real->value);
    return unary(negates ? UnaryOp::neg : UnaryOp::invert, a);
  }

  Expr read(const Term& term, DType type) {
    const Buffer& tensor = tensors.at(term.word);
    const auto axis_of = [&](const Term& index) -> Axis {
      if (!index.written_axis) return std::nullopt;
      return std::pair(term.word, *index.written_axis);
    };
    const Expr element = load(tensor, mapped(term.operands, [&](const Term& index) {
                                return subscript(index, axis_of(index));
                              }));
    if (tensor == defining_ || joint_.contains(tensor)) note(element, Origins::kWhole, term);
    for (int d = 0; const Term& index : term.operands) note(element, d++, index, axis_of(index));
    return cast(type, element);
  }

  /// A side of a choice that is an `index` stays one, so that it can be proved by itself.
  Expr subscript(const Term& term, const Axis& axis = {}) {
    if (term.kind != Kind::choice) return value(term);
    const Expr condition = value(term.operands[1]);
    const Expr a = subscript(term.operands[0], axis);
    const Expr b = subscript(term.operands[2], axis);
    const Expr choice = a.dtype() == b.dtype()
                            ? select(condition, a, b)
                            : select(condition, program::widened(a), program::widened(b));
    note(choice, 0, term.operands[0], axis);
    note(choice, 1, term.operands[2], axis);
    return choice;
  }

  Expr call(const Term& term, DType type) {
    const std::string& word = term.word;
    if (const std::optional<DType> target = parse_dtype(word))
      return converted(type, explicit_cast(term.operands[0], *target));
    if (const std::optional<DType> target = named_type(term))
      return converted(type, bitcast(term.operands[0], *target));
    if (word == "popcount")
      return converted(type, unary(UnaryOp::popcount, value(term.operands[0])));
    Expr result = value_as(type, term.operands[0]);
    if (word == "atan2") return binary(BinaryOp::atan2, result, value_as(type, term.operands[1]));
    if (const std::optional<UnaryOp> op = float_function(word)) return unary(*op, result);
    if (word == "abs") return unary(UnaryOp::abs, result);
    if (word == "relu") return binary(BinaryOp::max, result, number(type, 0));
    const bool is_bool = type == DType::boolean;
    for (size_t i = 1; i < term.operands.size(); ++i) {
      const bool raises = word == "max" || (word == "clamp" && i == 1);
      result = binary(raises ? (is_bool ? BinaryOp::bit_or : BinaryOp::max)
                             : (is_bool ? BinaryOp::bit_and : BinaryOp::min),
                      result, value_as(type, term.operands[i]));
    }
    return result;
  }

  Expr explicit_cast(const Term& term, DType target) {
    // A literal is converted as it is written, not by way of `f32`.
    const bool is_literal = term.kind == Kind::real ||
                            (term.kind == Kind::prefix && term.operands[0].kind == Kind::real);
    const DType floats = is_float(target) ? floats_for(target) : default_float_;
    const Expr operand = value(term, is_literal ? DType::f64 : floats);
    // Converting each side keeps `i32(1 if c else 0)` out of 64-bit lanes.
    const auto* choice = is_integer(target) ? operand.as<Select>() : nullptr;
    if (choice != nullptr && as_int(choice->if_true) && as_int(choice->if_false)) {
      return select(choice->condition, converted(target, choice->if_true),
                    converted(target, choice->if_false));
    }
    return is_float(target) ? as_float(target, operand, term) : converted(target, operand);
  }

  Expr bitcast(const Term& term, DType target) {
    Expr source = explicit_cast(term, bitcast_source(term, target));
    if (source.dtype() == target) return source;
    const Expr bits = is_float(source.dtype()) ? unary(UnaryOp::to_bits, source) : source;
    if (!is_float(target)) return converted(target, bits);
    const Expr word = converted(unsigned_like(target), bits);
    if (target != DType::bf16) return unary(UnaryOp::from_bits, word);
    // A `bf16` is the upper half of an `f32`.
    const Expr upper = binary(BinaryOp::shl, converted(DType::u32, word), number(DType::u32, 16));
    return cast(target, unary(UnaryOp::from_bits, upper));
  }

  DType floats_compared(const Term& chain) const {
    const auto has = [&](DType type) {
      return any_of(chain.operands, [&](const Term& operand) {
        return !operand.type.adapts && operand.type.dtype == type;
      });
    };
    if (has(DType::f64)) return DType::f64;
    return has(DType::f32) ? DType::f32 : default_float_;
  }

  /// An operand in the middle is one node in both of its comparisons.
  Expr comparisons(const Term& chain, size_t first, const Expr& left, DType floats) {
    const Term& a = chain.operands[first];
    const Term& b = chain.operands[first + 1];
    const Expr right = value(b, floats);
    const Typing common = common_type(a.type, b.type);
    const DType type = common.adapts_as_float() ? floats
                       : common.adapts          ? DType::index
                                                : common.dtype;
    const Expr x = adapted(type, left, a);
    Expr holds = related(chain.relations[first].text, x, adapted(type, right, b));
    if (first + 1 == chain.relations.size()) return holds;
    return program::logical(holds, true, comparisons(chain, first + 1, right, floats));
  }

  Expr reduction(const Term& term, DType type) {
    Reduce node = {.reducer = reducer_of(term.word).value_or(Reducer::none),
                   .finds_position = finds_position(term.word),
                   .ordinal = term.ordinal};
    if (is_sort(node.reducer)) node.place = subscript(term.operands[1]);
    node.ranges = mapped(term.ranges, [&](const Range& range) { return enter(range); });
    const Term& operand = term.operands[0];
    const DType key = operand.type.adapts_as_float() ? default_float_ : operand.type.dtype;
    node.term = value_as(program::gives_position(node) ? key : type, operand);
    Expr result = reduce(std::move(node));
    note(result, {term.word, term.at});
    if (term.operands.size() > 1) note(result, 0, term.operands[1]);
    return result;
  }

  Origins* origins_;
  DType default_float_;
  std::map<std::string, Expr> integers_;  // Sizes and indices.
  Buffer defining_;
  std::set<Buffer> joint_;  // The tensors of scans of several.
};

}  // namespace

program::Program elaborate(const KernelSyntax& kernel, std::shared_ptr<Origins> origins) {
  program::Program program;
  program.name = kernel.name.text;
  program.sizes = mapped(kernel.sizes, [](const std::string& name) { return Size{new_var(name)}; });
  for (const SizeDeclaration& size : kernel.declared_sizes) {
    if (size.fallback) program.defaults[size.name.text] = *size.fallback;
  }
  Elaborator elaborator(kernel, program.sizes, origins.get());
  for (const TensorDeclaration& input : kernel.inputs) {
    const Buffer old = elaborator.tensors[input.name.text] =
        program.add({elaborator.declare(input)});
    if (input.inout)
      program.outputs.push_back({old->name, Buffer(old->name, old->dtype, old->shape), old});
  }
  for (const TensorDeclaration& output : kernel.outputs)
    program.outputs.push_back({output.name.text, elaborator.declare(output)});
  for (std::span rest(kernel.definitions); !rest.empty(); rest = rest.subspan(rest[0].scan_size)) {
    const std::span together = rest.first(rest[0].scan_size);
    if (together.size() > 1) elaborator.declare_scan(together, program.outputs);
    for (const Definition& definition : together) {
      const std::string& name = definition.tensor.text;
      program::Output own = output_named(program.outputs, name);
      if (const TensorDeclaration* local = find_declaration(kernel.locals, name))
        own.tensor = elaborator.declare(*local);
      program.add(elaborator.define(definition,
                                    together.size() > 1 ? elaborator.tensors.at(name) : own.tensor,
                                    own.overwrites));
    }
  }
  program.text = to_text(kernel);
  program.origins = std::move(origins);
  return program;
}

program::Op parse_op(std::string_view text, const program::Program& program,
                     const std::map<std::string, Buffer>& tensors, const Buffer& self,
                     const Buffer& old) {
  // It is checked as the only definition of a kernel, which is given just what it names.
  const SourceText source(
      fmt::format("kernel op() -> (y: f32) {{ {}{}; }}", old.defined() ? "" : "self = ", text), "");
  KernelSyntax kernel = std::move(parse_file(source).kernels[0]);
  for (size_t axis = 0; !old.defined() && axis < self->shape.size(); ++axis)
    kernel.definitions[0].indices.push_back({{fmt::format("i{}", axis)}});
  const std::set<std::string> names = names_in(kernel.definitions[0]);

  const auto declaration = [](const std::string& name, const Buffer& tensor, bool inout = false) {
    return TensorDeclaration{{name}, tensor->dtype, {tensor->shape.size(), {Kind::integer}}, inout};
  };
  kernel.outputs.clear();
  (old.defined() ? kernel.inputs : kernel.outputs)
      .push_back(declaration("self", self, old.defined()));
  std::map<std::string, Buffer> named;
  for (const std::string& name : names) {
    if (tensors.contains(name))
      kernel.inputs.push_back(declaration(name, named[name] = tensors.at(name)));
  }
  for (const Size& size : program.sizes) {
    if (names.contains(size.var->name)) kernel.declared_sizes.push_back({{size.var->name}});
  }
  check(kernel, source);
  Elaborator elaborator(kernel, program.sizes, nullptr);
  elaborator.tensors = std::move(named);
  program::Op op = elaborator.define(kernel.definitions[0], self, old);
  // Like any cast in a model, that of an index to its tensor's type wraps.
  auto* define = op.as<program::Define>();
  if (define != nullptr && define->value.as<Fit>() != nullptr)
    define->value = cast(self->dtype, define->value.as<Fit>()->value);
  return op;
}

}  // namespace tw::lang
