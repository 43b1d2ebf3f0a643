// Contractions of narrow numbers, as quantized models have them: the work of tensor intrinsics.
#include <array>

#include "differential/program.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;
using Words = std::vector<std::string>;

constexpr std::array kExtents = {1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 19};

class ProductGenerator {
 public:
  explicit ProductGenerator(uint64_t seed) : random_(seed), program_{.seed = seed} {}

  Program draw() {
    program_.full_range = true;
    for (const char* name : {"A", "B", "C"}) program_.sizes[name] = random_.pick(kExtents);
    if (random_.chance(0.02)) program_.sizes["C"] = 0;
    if (random_.chance(0.2)) program_.open = {random_.pick(Words{"A", "A", "B", "C"})};
    wide_ = random_.chance(0.2) ? DType::f32 : DType::i32;

    // The indices are i < A, j < B and k < C, a batch n, and the taps r of a window along i.
    Words left = {"i", "k"};
    Words right = {"k", "j"};
    Words result = {"i", "j"};
    if (random_.chance(0.25)) {
      for (Words* indices : {&left, &result}) indices->emplace_back("n");
      if (random_.chance(0.5)) right.emplace_back("n");
    }
    const bool slides = random_.chance(0.35);
    if (slides) right.emplace_back("r");
    for (Words* indices : {&left, &right, &result}) {
      if (random_.chance(0.5)) random_.shuffle(*indices);
    }
    Words factors = {factor("a_", left, slides, "i"), factor("b_", right, false, "j")};
    random_.shuffle(factors);
    const std::string sum =
        fmt::format("sum({} for k < C{})", joined(factors, " * "), slides ? ", r < 3" : "");
    finish(result, sum);
    return program_;
  }

 private:
  static std::string extent_of(const std::string& index) {
    if (index == "n" || index == "r") return index == "n" ? "2" : "3";
    return index == "i" ? "A" : index == "j" ? "B" : "C";
  }

  static std::string element(const std::string& tensor, const Words& subscripts) {
    return subscripts.empty() ? tensor : tensor + "[" + joined(subscripts) + "]";
  }

  static Words replaced(Words indices, const std::string& index, const std::string& with) {
    std::ranges::replace(indices, index, with);
    return indices;
  }

  std::string input(const std::string& name, DType type, const Words& indices, double constant) {
    const Words shape = mapped(indices, extent_of);
    const bool is_open =
        any_of(shape, [&](const std::string& e) { return program_.open.contains(e); });
    program_.tensors.push_back(
        {name, type, shape, !is_open && random_.chance(constant) ? Role::constant : Role::input});
    return element(name, indices);
  }

  std::string widened(const std::string& value) const {
    return fmt::format("{}({})", name_of(wide_), value);
  }

  /// Nothing, or the subtraction of a literal, a scalar or a vector along the operand's own axis.
  std::string zero_point(const std::string& name, DType type, const Words& own) {
    if (wide_ != DType::i32 || random_.chance(0.45)) return "";
    if (random_.chance(0.25)) return random_.pick(Words{" - 128", " + 3", " - 40000"});
    const DType held = random_.chance(0.75) ? type : DType::i32;
    return " - " + widened(input("z" + name, held, random_.chance(0.5) ? own : Words(), 0.5));
  }

  /// Nothing, or what takes a few bits of an element.
  std::string field_of(DType type) {
    if (is_float(type) || random_.chance(0.6)) return "";
    return random_.pick(
        Words{" & 15", " >> k % 2 * 4 & 15", " >> 3 & 3", " >> k % 8 & 1", " & 127"});
  }

  std::string factor(const std::string& name, const Words& indices, bool slides,
                     const std::string& own) {
    DType type = random_.pick(std::array{DType::u8, DType::i8});
    if (random_.chance(0.12)) type = random_.pick(std::array{DType::u16, DType::i16});
    if (wide_ == DType::f32) type = random_.chance(0.8) ? DType::bf16 : DType::f16;
    const std::string read = input(name, type, indices, own == "j" ? 0.6 : 0.1);
    const std::string zero = zero_point(name, type, slides ? Words() : Words{own});
    if (!slides) return "(" + widened(read + field_of(type)) + zero + ")";

    const std::string padded = "p" + name;
    const Words ranges = mapped(indices, [](const std::string& index) {
      return index + " < " + extent_of(index) + (index == "i" ? " + 2" : "");
    });
    const std::string source = element(name, replaced(indices, "i", "i - 1"));
    const bool pads_narrow = random_.chance(0.5);
    const std::string definition =
        fmt::format("{} = {} if 1 <= i <= A else 0;", element(padded, ranges),
                    pads_narrow ? source : widened(source) + zero);
    program_.tensors.push_back({padded, pads_narrow ? type : wide_,
                                replaced(mapped(indices, extent_of), "A", "A + 2"),
                                Role::intermediate, definition});
    const std::string window = element(padded, replaced(indices, "i", "i + r"));
    return pads_narrow ? "(" + widened(window) + zero + ")" : window;
  }

  /// The sum itself, or requantized.
  void finish(const Words& indices, const std::string& sum) {
    std::string value = sum;
    DType type = wide_;
    if (random_.chance(0.4)) value += " + " + input("bias_", wide_, {"j"}, 0.5);
    if (wide_ == DType::i32 && random_.chance(0.4)) {
      value = fmt::format("u8(clamp(round(f32({}) / 256) + 128, 0, 255))", value);
      type = DType::u8;
    }
    program_.tensors.push_back({"c_", type, mapped(indices, extent_of), Role::output,
                                element("c_", indices) + " = " + value + ";"});
  }

  Random random_;
  Program program_;
  DType wide_ = DType::i32;
};

}  // namespace

Program draw_product(uint64_t seed) { return ProductGenerator(seed).draw(); }

}  // namespace tw::differential
