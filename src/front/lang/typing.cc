#include "front/lang/typing.h"

#include <utility>

#include "front/lang/operations.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

constexpr Typing kAdaptingInteger{DType::i64, true};
constexpr Typing kAdaptingFloat{DType::f32, true};
constexpr Typing kBoolean{DType::boolean};
constexpr uint64_t kSignBit = uint64_t{1} << 63;

std::string described(Typing type) {
  if (!type.adapts) return std::string(name_of(type.dtype));
  return is_float(type.dtype) ? "a float" : "an integer";
}

std::string cast_text(DType type, const Term& term) {
  return fmt::format("{}({})", name_of(type), quote(term));
}

/// The term with casts to `i32`: on each factor of a product, which would otherwise wrap first.
std::string widened(const Term& term) {
  if (term.kind != Kind::infix || term.word != "*") return cast_text(DType::i32, term);
  return cast_text(DType::i32, term.operands[0]) + " * " + cast_text(DType::i32, term.operands[1]);
}

/// The type to advise for a mix of two: one that holds the values of both, if there is one.
DType wider_of(DType a, DType b) {
  if (a == DType::boolean || b == DType::boolean) return a == DType::boolean ? b : a;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (is_unsigned(a) == is_unsigned(b)) return size_of(a) > size_of(b) ? a : b;
  if (is_unsigned(a)) std::swap(a, b);
  if (size_of(a) > size_of(b)) return a;
  return size_of(b) < 4 ? DType::i32 : DType::i64;
}

class Rules {
 public:
  Rules(const Term& term, const SourceText& text)
      : term_(term), operands_(term.operands), text_(text) {}

  Typing derive() const {
    switch (term_.kind) {
      case Kind::integer: return term_.integer < kSignBit ? kAdaptingInteger : Typing{DType::u64};
      case Kind::real: return kAdaptingFloat;
      case Kind::type: return {};
      case Kind::prefix: return prefix();
      case Kind::infix: return infix();
      case Kind::logical:
        for (const Term& operand : operands_) require_condition(operand);
        return kBoolean;
      case Kind::comparison:
        for (size_t i = 0; i < term_.relations.size(); ++i) {
          meet(operands_[i], operands_[i + 1], term_.relations[i]);
        }
        return kBoolean;
      case Kind::choice:
        require_condition(operands_[1]);
        return meet(operands_[0], operands_[2], {"if ... else", term_.at});
      case Kind::call: return call();
      case Kind::reduction: return reduction();
      default: internal_error("a name has the type of what it names");
    }
  }

 private:
  Name operation() const { return {term_.word, term_.at}; }

  Typing meet(const Term& a, const Term& b, const Name& operation) const {
    const Typing type = common_type(a.type, b.type);
    const auto fits = [&](Typing own) {
      return own.adapts ? is_float(type.dtype) || !is_float(own.dtype) : own.dtype == type.dtype;
    };
    if (fits(a.type) && fits(b.type)) return type;
    const DType wider = wider_of(a.type.dtype, b.type.dtype);
    std::vector<std::string> casts;
    for (const Term* operand : {&a, &b}) {
      if (operand->type.dtype != wider) casts.push_back(cast_text(wider, *operand));
    }
    text_.fail(operation.at, "'{}' mixes {} and {}; write {}", operation.text, described(a.type),
               described(b.type), joined(casts, " and "));
  }

  void require_condition(const Term& operand) const {
    if (operand.type.dtype == DType::boolean) return;
    text_.fail(operand.at, "a condition must be a bool, but this is {}; compare it, or write {}",
               described(operand.type), cast_text(DType::boolean, operand));
  }

  void require_number(const Term& operand) const {
    if (operand.type.dtype != DType::boolean) return;
    text_.fail(term_.at, "'{}' takes numbers, not a bool; write {} or {}", term_.word,
               cast_text(DType::i32, operand), cast_text(DType::f32, operand));
  }

  void require_bits(const Term& operand) const {
    if (!is_float(operand.type.dtype)) return;
    text_.fail(term_.at, "'{}' takes integers, not {}; write {}{}", term_.word,
               described(operand.type), cast_text(DType::i32, operand),
               term_.word == "^" ? ", or '**' for a power" : "");
  }

  void require_arguments(size_t count) const {
    if (operands_.size() == count) return;
    text_.fail(term_.at, "'{}' takes {} argument{}, not {}", term_.word, count,
               count == 1 ? "" : "s", operands_.size());
  }

  Typing prefix() const {
    if (is_lowest_integer(term_)) return kAdaptingInteger;
    if (term_.word == "not") require_condition(operands_[0]);
    if (term_.word == "-") require_number(operands_[0]);
    if (term_.word == "~") require_bits(operands_[0]);
    return operands_[0].type;
  }

  Typing infix() const {
    const BinaryOp op = binary_op(term_.word);
    const bool bitwise = op >= BinaryOp::bit_and;
    const bool shifts = op == BinaryOp::shl || op == BinaryOp::shr;
    for (const Term& operand : operands_) {
      if (bitwise) require_bits(operand);
      if (!bitwise || shifts) require_number(operand);
    }
    const Typing type = meet(operands_[0], operands_[1], operation());
    if (op == BinaryOp::div && !is_float(type.dtype)) {
      text_.fail(term_.at, "'/' divides floats; write '//' to divide integers, or cast, as in {}",
                 cast_text(DType::f32, operands_[0]));
    }
    if (op == BinaryOp::pow && !is_float(type.dtype) && operands_[1].kind != Kind::integer) {
      text_.fail(term_.at,
                 "an integer power needs a literal exponent of 0 or more; for a float power, "
                 "write {}",
                 cast_text(DType::f32, operands_[0]));
    }
    return type;
  }

  Typing as_float(const Term& operand) const {
    if (operand.type.adapts) return kAdaptingFloat;
    if (is_float(operand.type.dtype)) return operand.type;
    text_.fail(term_.at, "'{}' takes a float, not {}; write {}", term_.word,
               described(operand.type), cast_text(DType::f32, operand));
  }

  Typing bitcast() const {
    const std::optional<DType> target = named_type(term_);
    if (!target || *target == DType::boolean)
      text_.fail(term_.at, "'bitcast' takes a number and a type of numbers, as in bitcast(x, u32)");
    require_number(operands_[0]);
    const DType source = bitcast_source(operands_[0], *target);
    if (size_of(source) != size_of(*target)) {
      text_.fail(term_.at,
                 "'bitcast' keeps the width, but {} has {} bits and {} has {}; cast first",
                 name_of(source), 8 * size_of(source), name_of(*target), 8 * size_of(*target));
    }
    return {is_narrow_float(*target) ? DType::f32 : *target};
  }

  Typing call() const {
    const std::string& word = term_.word;
    if (const std::optional<DType> target = parse_dtype(word)) {
      require_arguments(1);
      return {is_narrow_float(*target) ? DType::f32 : *target};
    }
    if (float_function(word)) {
      require_arguments(1);
      return as_float(operands_[0]);
    }
    if (word == "atan2") {
      require_arguments(2);
      const Typing type = common_type(as_float(operands_[0]), as_float(operands_[1]));
      meet(operands_[0], operands_[1], operation());
      return type;
    }
    if (word == "bitcast") return bitcast();
    if (word == "popcount") {
      require_arguments(1);
      require_number(operands_[0]);
      require_bits(operands_[0]);
    } else if (word == "abs" || word == "relu") {
      require_arguments(1);
      require_number(operands_[0]);
    } else if (word == "clamp") {
      require_arguments(3);
    } else if (!reducer_of(word)) {
      text_.fail(term_.at, "unknown function '{}'{}", word, advice_for_unknown());
    } else if (operands_.size() < 2 || (word != "min" && word != "max")) {
      text_.fail(term_.at, "'{0}' needs a range, as in '{0}(x[k] for k < K)'", word);
    }
    // The one that decides the type so far meets each of the others.
    const Term* decider = operands_.data();
    for (const Term& operand : operands_) {
      const Typing type = meet(*decider, operand, operation());
      if (type.dtype == operand.type.dtype && type.adapts == operand.type.adapts)
        decider = &operand;
    }
    return decider->type;
  }

  std::string advice_for_unknown() const {
    if (term_.word == "pow") return "; write 'a ** b'";
    if (term_.word == "tan") return "; write 'sin(x) / cos(x)'";
    if (term_.word == "atan") return "; write 'atan2(x, 1)'";
    if (term_.word == "where" || term_.word == "select") return "; write 'a if condition else b'";
    const std::string hint = suggestion(term_.word, function_names());
    return hint.empty() ? "; a tensor is read with square brackets" : hint;
  }

  Typing reduction() const {
    const std::optional<Reducer> reducer = reducer_of(term_.word);
    if (!reducer) {
      text_.fail(term_.at, "unknown reduction '{}'; there are {}{}", term_.word,
                 joined(reducer_names()), suggestion(term_.word, reducer_names()));
    }
    if (is_sort(*reducer) != (operands_.size() == 2)) {
      text_.fail(
          term_.at, "{}",
          is_sort(*reducer)
              ? fmt::format("'{0}' needs a place, as in '{0}(x[j] for j < N)[r]'", term_.word)
              : fmt::format("'{}' gives one value, and takes no subscript", term_.word));
    }
    if (finds_position(term_.word) || is_sort(*reducer)) {
      if (term_.ranges.size() == 1) return {DType::i64};
      text_.fail(term_.ranges[1].index.at, "'{}' runs over one index", term_.word);
    }
    const Typing type = operands_[0].type;
    if ((reducer == Reducer::sum || reducer == Reducer::prod) && size_of(type.dtype) < 4) {
      text_.fail(term_.at, "a '{}' of {} would overflow; write {}", term_.word, described(type),
                 widened(operands_[0]));
    }
    return type;
  }

  const Term& term_;
  const std::vector<Term>& operands_;
  const SourceText& text_;
};

}  // namespace

Typing derive_type(const Term& term, const SourceText& text) { return Rules(term, text).derive(); }

Typing common_type(Typing a, Typing b) {
  if (!a.adapts) return a;
  return !b.adapts || is_float(b.dtype) ? b : a;
}

DType stored_type(const Term& value) {
  if (value.kind == Kind::where) return stored_type(value.operands[0]);
  return named_type(value).value_or(value.type.dtype);
}

std::optional<DType> named_type(const Term& term) {
  if (term.kind != Kind::call) return std::nullopt;
  const bool is_bitcast = !term.operands.empty() && term.operands.back().kind == Kind::type;
  return parse_dtype(is_bitcast ? term.operands.back().word : term.word);
}

DType bitcast_source(const Term& operand, DType target) {
  if (operand.type.adapts_as_integer()) return unsigned_like(target);
  if (operand.type.adapts) return size_of(target) == 8 ? DType::f64 : DType::f32;
  const bool is_element = operand.kind == Kind::read || operand.kind == Kind::name;
  const DType stored = is_element ? operand.element : stored_type(operand);
  return is_narrow_float(stored) && size_of(target) == 2 ? stored : operand.type.dtype;
}

void check_storable(const Term& value, DType dtype, std::string_view output,
                    const SourceText& text) {
  const Typing type = value.type;
  if (type.adapts_as_integer() || type.dtype == dtype) return;
  if (is_float(type.dtype) && is_float(dtype)) return;
  text.fail(value.at, "the output '{}' is {}, but this is {}; write {}", output, name_of(dtype),
            described(type), cast_text(dtype, value));
}

void check_integer(const Term& term, std::string_view what, const SourceText& text) {
  if (is_integer(term.type.dtype)) return;
  text.fail(term.at, "{} must be an integer, but this is {}; write {}", what, described(term.type),
            cast_text(DType::i64, term));
}

bool keeps_width(const Term& term) {
  if (term.kind == Kind::reduction) return finds_position(term.word) || sorts(term.word);
  return term.kind == Kind::call && reads_bits(term.word);
}

bool is_lowest_integer(const Term& term) {
  return term.kind == Kind::prefix && term.word == "-" && term.operands[0].kind == Kind::integer &&
         term.operands[0].integer == kSignBit;
}

}  // namespace tw::lang
