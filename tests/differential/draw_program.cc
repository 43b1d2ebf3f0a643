// Each stage is built around a read of an earlier tensor, from whose extents it takes its own, so
// that stages form the chains and windows that placement primitives work on.
#include <algorithm>
#include <array>

#include "differential/program.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;
using Words = std::vector<std::string>;

/// Primes, tile sizes, and one off them.
constexpr std::array kExtents = {1, 2, 2, 3,  3,  4,  4,  5,  6,  7,  7,
                                 8, 8, 9, 11, 12, 13, 15, 16, 17, 31, 33};
constexpr std::array kTypes = {DType::f32, DType::f64, DType::f16, DType::bf16,   DType::i8,
                               DType::i16, DType::i32, DType::i64, DType::u8,     DType::u16,
                               DType::u32, DType::u64, DType::i32, DType::boolean};
/// The points of all the stages together, so that the interpreter stays quick.
constexpr double kMostPoints = 8000;

struct Index {
  std::string name;
  std::string extent;
};

std::string ranges(const std::vector<Index>& indices) {
  return joined(mapped(indices, [](const Index& i) { return i.name + " < " + i.extent; }));
}

std::string element(const std::string& tensor, const Words& subscripts) {
  return subscripts.empty() ? tensor : tensor + "[" + joined(subscripts) + "]";
}

DType computed_as(DType stored) { return is_narrow_float(stored) ? DType::f32 : stored; }

std::string as(DType type, DType stored, const std::string& value) {
  return computed_as(stored) == type ? value : fmt::format("{}({})", name_of(type), value);
}

class Generator {
 public:
  explicit Generator(Random& random) : random_(random) {}

  Program draw(bool keeps_a_size_open) {
    for (const std::string& name : size_names_) {
      program_.sizes[name] = random_.chance(0.02) ? 0 : random_.pick(kExtents);
    }
    mixes_types_ = random_.chance(0.5);
    Words shape;
    for (int64_t rank = random_.between(1, 3); rank > 0; --rank) {
      shape.push_back(random_.pick(size_names_));
    }
    if (keeps_a_size_open) program_.open = {random_.pick(shape), random_.pick(size_names_)};
    TensorText latest = new_input(stored_type(), shape);
    for (int64_t stages = random_.between(1, 4); stages > 0; --stages) {
      latest = new_stage(random_.chance(0.85) ? latest : random_.pick(program_.tensors));
      if (stages == 1 || random_.chance(0.1)) program_.tensors.back().role = Role::output;
    }
    return program_;
  }

 private:
  DType stored_type() {
    return mixes_types_ && random_.chance(0.6) ? random_.pick(kTypes) : DType::f32;
  }

  std::string any_extent() {
    return random_.chance(0.75) ? random_.pick(size_names_) : std::to_string(random_.between(1, 4));
  }

  Index new_index(char letter, std::string extent) {
    return {fmt::format("{}{}", letter, indices_made_++), std::move(extent)};
  }

  TensorText new_input(DType dtype, Words shape) {
    const auto is_open = [&](const std::string& extent) {
      return any_of(program_.open, [&](const auto& size) { return contains(extent, size[0]); });
    };
    const bool constant = !any_of(shape, is_open) && random_.chance(0.25);
    program_.tensors.push_back({fmt::format("x{}_", program_.tensors.size()), dtype,
                                std::move(shape), constant ? Role::constant : Role::input});
    return program_.tensors.back();
  }

  /// Makes the indices that walk one dimension of a stage's source, and returns the subscript.
  std::string walk(const std::string& extent, std::vector<Index>& spatial,
                   std::vector<Index>& reduced, Words& conditions) {
    const auto index = [&](bool reduces, const std::string& own_extent) {
      return (reduces ? reduced : spatial)
          .emplace_back(new_index(reduces ? 'k' : 'i', own_extent))
          .name;
    };
    const int64_t n = random_.between(2, 3);
    switch (random_.weighted(std::array{12.0, 5.0, 1.5, 1.0, 1.5, 0.5, 0.5, 0.5})) {
      case 0: return index(false, extent);
      case 1: return index(true, extent);
      case 2: {
        const std::string start = index(false, fmt::format("max({} - {}, 0)", extent, n - 1));
        return start + " + " + (random_.chance(0.7) ? index(true, std::to_string(n)) : "1");
      }
      case 3: {
        const std::string start = index(false, fmt::format("({}) // {}", extent, n));
        return fmt::format("{} * {} + {}", start, n,
                           random_.chance(0.5) ? index(true, std::to_string(n)) : "1");
      }
      case 4: {
        std::string padded = fmt::format("{} - {}", index(false, extent + " + 2"), n - 1);
        conditions.push_back(fmt::format("0 <= {} < {}", padded, extent));
        return padded;
      }
      case 5: return fmt::format("{} - 1 - {}", extent, index(false, extent));
      case 6: return index(false, fmt::format("({}) * 2", extent)) + " // 2";
      default: return fmt::format("({} + {}) % ({})", index(false, extent), n, extent);
    }
  }

  TensorText new_stage(const TensorText& source) {
    indices_made_ = 0;
    std::vector<Index> spatial;
    std::vector<Index> reduced;
    Words conditions;
    const Words subscripts = mapped(source.shape, [&](const std::string& extent) {
      return walk(extent, spatial, reduced, conditions);
    });
    if (spatial.size() < 3 && random_.chance(spatial.size() < 2 ? 0.6 : 0.15)) {
      spatial.push_back(new_index('i', any_extent()));
    }
    if (random_.chance(0.25)) random_.shuffle(spatial);

    DType stored = stored_type();
    DType type = computed_as(stored);
    if (type == DType::boolean) type = DType::f32;
    std::string value = as(type, source.dtype, element(source.name, subscripts));
    if (!conditions.empty())
      value = fmt::format("({} if {} else 0)", value, joined(conditions, " and "));
    scope_ = spatial;
    append(scope_, reduced);
    if (reduced.empty()) {
      value = combined(type, value, 2);
    } else {
      value = random_.chance(0.5) ? value + " * " + fresh_read(type) : combined(type, value, 1);
      value = reduction(type, value, reduced);
      scope_ = spatial;
      if (random_.chance(0.35)) value = combined(type, value, 1);
    }
    if (stored == DType::boolean) value += " > 1";
    if (is_narrow_float(stored)) value = fmt::format("{}({})", name_of(stored), value);

    const std::string name = fmt::format("t{}_", program_.tensors.size());
    const std::string left = spatial.empty() ? name : name + "[" + ranges(spatial) + "]";
    program_.tensors.push_back({name, stored,
                                mapped(spatial, [](const Index& i) { return i.extent; }),
                                Role::intermediate, left + " = " + value + ";"});
    return program_.tensors.back();
  }

  std::string reduction(DType type, const std::string& term, const std::vector<Index>& over) {
    if (over.size() == 1 && random_.chance(0.06)) {
      return fmt::format("({}({}({} for {})) if {} > 0 else 0)", name_of(type),
                         random_.pick(Words{"argmax", "argmin"}), term, ranges(over),
                         over[0].extent);
    }
    const Words reducers = {"sum", "max", "min", "prod"};
    const size_t which = random_.weighted(std::array{6.0, 1.5, 1.0, 0.4});
    const DType wide = size_of(type) < 4 && (which == 0 || which == 3) ? DType::i32 : type;
    return as(type, wide,
              fmt::format("{}({} for {})", reducers[which], as(wide, type, term), ranges(over)));
  }

  /// A read of a new input, whose shape is made to fit.
  std::string fresh_read(DType type, DType stored) {
    std::vector<Index> used = filtered(scope_, [&](const Index&) { return random_.chance(0.65); });
    if (random_.chance(0.4)) random_.shuffle(used);
    Words subscripts;
    Words shape;
    for (const Index& index : used) {
      if (!shape.empty() && (shape.size() == 3 || random_.chance(0.1))) {
        const int64_t stride = random_.between(1, 2);
        subscripts.back() = fmt::format("({}) * {} + {}", subscripts.back(), stride, index.name);
        shape.back() = fmt::format("({}) * {} + {}", shape.back(), stride, index.extent);
      } else {
        subscripts.push_back(index.name);
        shape.push_back(index.extent);
      }
    }
    return as(type, stored, element(new_input(stored, shape).name, subscripts));
  }

  std::string fresh_read(DType type) {
    return fresh_read(type, random_.chance(0.7) ? type : stored_type());
  }

  /// A read of any earlier tensor, kept in bounds by whatever it takes.
  std::string earlier_read(DType type) {
    const TensorText tensor = random_.pick(program_.tensors);
    Words conditions;
    const Words subscripts = mapped(tensor.shape, [&](const std::string& extent) {
      const auto alike = filtered(scope_, [&](const Index& i) { return i.extent == extent; });
      if (!alike.empty() && random_.chance(0.85)) return random_.pick(alike).name;
      const std::string index =
          random_.chance(0.25) ? fresh_read(DType::i32, DType::i32) : index_arithmetic();
      const size_t way = random_.below(3);
      conditions.push_back(way == 0 ? fmt::format("0 <= {} < {}", index, extent) : extent + " > 0");
      if (way == 1) return fmt::format("({}) % ({})", index, extent);
      return way == 0 ? index : fmt::format("clamp({}, 0, {} - 1)", index, extent);
    });
    std::string value = as(type, tensor.dtype, element(tensor.name, subscripts));
    if (conditions.empty()) return value;
    return fmt::format("({} if {} else 1)", value, joined(conditions, " and "));
  }

  std::string index_arithmetic() {
    if (scope_.empty()) return std::to_string(random_.between(0, 2));
    const std::string a = random_.pick(scope_).name;
    const std::string b = random_.pick(scope_).name;
    const int64_t n = random_.between(2, 5);
    return random_.pick(Words{a, a + " + 1", a + " - " + b, fmt::format("{} * {} + {}", a, n, b),
                              fmt::format("({} - 3) // {}", a, n), fmt::format("{} % {}", a, n)});
  }

  std::string condition(DType type, int depth) {
    const std::string relation = random_.pick(Words{" < ", " <= ", " > ", " >= ", " == ", " != "});
    const bool on_indices = random_.chance(0.5);
    std::string text = on_indices ? index_arithmetic() : term(type, depth);
    text += relation + std::to_string(random_.between(0, 3));
    if (!random_.chance(0.25)) return text;
    text += random_.pick(Words{" and ", " or ", " and not "});
    return text + condition(type, 0);
  }

  /// An expression that holds `value`.
  std::string combined(DType type, const std::string& value, int depth) {
    const auto with_other = [&](const Words& forms) {
      const std::string form = random_.pick(forms);
      const std::string other = form.find("{1}") == std::string::npos ? "" : term(type, depth - 1);
      return fmt::format(fmt::runtime(form), value, other);
    };
    switch (random_.weighted(std::array{1.0, 6.0, 1.5, 1.5, 1.0})) {
      case 0: return value;
      case 1: return with_other({"({0} + {1})", "({0} + {1})", "({0} - {1})", "({0} * {1})"});
      case 2:
        return with_other({"max({0}, {1})", "min({0}, {1})", "relu({0})", "abs({0})", "(-{0})",
                           "({0} ** 2)", "clamp({0}, 1, 3)", "({0} * 2 + 1)"});
      case 3:
        if (random_.chance(0.05)) {
          // It flips the sign bit.
          return fmt::format("bitcast(bitcast({}, {}) ^ {}, {})", value,
                             name_of(unsigned_like(type)), uint64_t{1} << (8 * size_of(type) - 1),
                             name_of(type));
        }
        if (is_float(type)) {
          return with_other({"({0} / (abs({1}) + 1))",
                             "({0} * 0.5)",
                             "sqrt(abs({0}))",
                             "tanh({0})",
                             "exp(min({0}, 4))",
                             "log(abs({0}) + 1)",
                             "sigmoid({0})",
                             "gelu({0})",
                             "erf({0})",
                             "sin({0})",
                             "cos({0})",
                             "rsqrt(abs({0}) + 1)",
                             "floor({0} / 4)",
                             "ceil({0} / 2)",
                             "round({0} / 2)",
                             "({0} % 3)",
                             "({0} // 2)",
                             "((abs({0}) + 1) ** 1.5)",
                             "expm1(min({0}, 4))",
                             "log1p(abs({0}))",
                             "erfc({0})",
                             "atan2({0}, {1})",
                             "({0} * pi)"});
        }
        return with_other({"({0} // {1})", "({0} % {1})", "({0} & {1})", "({0} | {1})",
                           "({0} ^ {1})", "({0} << {1})", "({0} >> {1})", "(~{0})", "({0} // 3)",
                           "({0} ** 5)", "popcount({0})"});
      default: {
        const std::string test = condition(type, depth - 1);
        return fmt::format("({} if {} else {})", value, test, term(type, depth - 1));
      }
    }
  }

  std::string term(DType type, int depth) {
    if (depth > 0 && random_.chance(0.4)) return combined(type, term(type, depth - 1), depth);
    switch (random_.weighted(std::array{4.0, 3.0, 1.0, 0.7, scope_.size() < 4 ? 0.8 : 0.0})) {
      case 0: return fresh_read(type);
      case 1: return earlier_read(type);
      case 2: return fmt::format("{}({})", name_of(type), random_.between(0, 3));
      case 3: return fmt::format("{}({})", name_of(type), index_arithmetic());
      default: {
        const Index index = scope_.emplace_back(new_index('k', any_extent()));
        const std::string inner = combined(type, earlier_read(type), depth);
        scope_.pop_back();
        return reduction(type, inner, {index});
      }
    }
  }

  Random& random_;
  const Words size_names_ = {"A", "B", "C"};
  Program program_;
  bool mixes_types_ = false;
  std::vector<Index> scope_;
  int indices_made_ = 0;
};

double points_of(const Program& program) {
  Program fixed = program;
  fixed.open.clear();
  double points = 0;
  visit<Block>(fixed.instantiate().body, [&](const Block& block) {
    double own = 1;
    for (const Axis& axis : block.axes) {
      own *= static_cast<double>(std::max<int64_t>(evaluate_extent(axis.extent, {}, {}), 1));
    }
    points += own;
  });
  return points;
}

}  // namespace

Program draw_program(uint64_t seed) {
  Random random(seed);
  while (true) {
    Program program = Generator(random).draw(seed % 3 == 0);
    program.seed = seed;
    if (points_of(program) <= kMostPoints) return program;
  }
}

}  // namespace tw::differential
