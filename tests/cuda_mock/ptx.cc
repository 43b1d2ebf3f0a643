// The instructions of PTX that kernels use, as its manual defines them. NVRTC has already checked
// their syntax and the types of their operands.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <regex>

#include "threads.h"

namespace mock {
namespace {

struct Call;

struct Instruction {
  std::string name;  ///< With all its qualifiers.
  struct Argument {
    bool literal;
    int value;  ///< Or the number of an operand.
  };
  std::vector<Argument> arguments;  ///< As they are written, whatever their brackets.
  void (*run)(const Call&) = nullptr;

  bool has(std::string_view part) const { return name.find(part) != std::string::npos; }
};

/// An instruction with one thread's operands.
struct Call {
  const Instruction* instruction;
  const Operand* operands;

  template <class T>
  T get(size_t position) const {
    const auto [literal, number] = instruction->arguments[position];
    auto bits = static_cast<uint64_t>(number);
    if (!literal) {
      bits = 0;
      std::memcpy(&bits, operands[number].address, operands[number].bytes);
    }
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  template <class T>
  void set(size_t position, T value) const {
    std::memcpy(operands[instruction->arguments[position].value].address, &value, sizeof value);
  }
};

/// A binary format of 16 bits.
struct Narrow {
  int fraction_bits;

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  float widen(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude >> fraction_bits;
    const int whole = magnitude - (std::max(exponent - 1, 0) << fraction_bits);
    float value =
        std::ldexp(static_cast<float>(whole), std::max(exponent, 1) - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return bits > 0x7fff ? -value : value;
  }

  /// To the nearest, and from a tie to the even.
  uint16_t narrow(float value) const {
    if (std::isnan(value)) return 0x7fff;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value) || value == 0) return sign | (value == 0 ? 0 : infinity());
    const int exponent = std::max(std::ilogb(value), 1 - bias());
    const auto whole =
        static_cast<int>(std::rint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(((exponent + bias() - 1) << fraction_bits) + whole, infinity());
  }
};

constexpr Narrow kHalf{10};
constexpr Narrow kBrain{7};

void extreme(const Call& call) {
  const auto a = call.get<float>(1);
  const auto b = call.get<float>(2);
  const bool less = a < b || (a == b && std::signbit(a));
  const float chosen = less == call.instruction->has("min") ? a : b;
  call.set(0, std::isunordered(a, b) ? std::numeric_limits<float>::quiet_NaN() : chosen);
}

/// The copy may happen at any time until it is waited for, so meanwhile its place holds neither the
/// old value nor the new.
void copy_asynchronously(const Call& call) {
  const auto bytes = call.get<unsigned>(2);
  const auto read = call.instruction->arguments.size() > 3 ? call.get<unsigned>(3) : bytes;
  const auto* from = call.get<const unsigned char*>(1);
  if (read > bytes) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "cp.async reads more than it copies");
  if (call.get<uintptr_t>(1) % bytes != 0) {
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, "cp.async from a misaligned address");
  }
  PendingCopy copy{shared_at(call.get<unsigned>(0), bytes), {}, bytes};
  std::copy_n(from, read, copy.value.begin());
  std::memset(copy.to, 0xff, bytes);
  copy_groups().back().push_back(copy);
}

void wait_for_copies(const Call& call) {
  auto& groups = copy_groups();
  for (; groups.size() > call.get<unsigned>(0) + 1; groups.pop_front()) {
    for (const PendingCopy& copy : groups.front())
      std::memcpy(copy.to, copy.value.data(), copy.bytes);
  }
}

/// An instruction that is `.aligned` needs the whole warp.
std::array<Call, kWarp> whole_warp(Lanes lanes) {
  std::array<Call, kWarp> calls{};
  for (int lane = 0; lane < kWarp; ++lane) {
    if (lanes[lane] != nullptr) calls[lane] = *static_cast<const Call*>(lanes[lane]);
    if (lanes[lane] == nullptr || calls[lane].instruction != calls[0].instruction) {
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "not all of a warp runs a matrix instruction");
    }
  }
  return calls;
}

long bank_conflicts = 0;

void load_matrices(Lanes lanes) {
  const auto calls = whole_warp(lanes);
  const size_t count = calls[0].instruction->arguments.size() - 1;
  const bool transposed = calls[0].instruction->has(".trans");
  std::array<std::array<std::array<uint16_t, 8>, 8>, 4> matrices{};
  for (size_t matrix = 0; matrix < count; ++matrix) {
    unsigned banks = 0;  // In groups of four.
    for (size_t row = 0; row < 8; ++row) {
      const auto address = calls[8 * matrix + row].get<unsigned>(count);
      std::memcpy(matrices[matrix][row].data(), shared_at(address, 16), 16);
      banks |= 1U << (address / 16 % 8);
    }
    bank_conflicts += 8 - std::popcount(banks);
  }
  for (size_t matrix = 0; matrix < count; ++matrix) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto element = [&](int column) -> uint32_t {
        return transposed ? matrices[matrix][column][lane / 4] : matrices[matrix][lane / 4][column];
      };
      calls[lane].set(matrix, element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16);
    }
  }
}

/// The `position`th of the elements of that type that a register holds.
double element_of(uint32_t bits, std::string_view type, int position) {
  if (type == "f16") return kHalf.widen(bits >> (16 * position));
  if (type == "bf16") return kBrain.widen(bits >> (16 * position));
  const auto byte = static_cast<uint8_t>(bits >> (8 * position));
  return type == "s8" ? static_cast<int8_t>(byte) : byte;
}

/// The arguments are four registers of D, four of A, two of B and four of C.
void multiply_matrices(Lanes lanes) {
  const auto calls = whole_warp(lanes);
  // The name ends with the types of D, A, B and C.
  std::string_view name = calls[0].instruction->name;
  std::array<std::string_view, 4> types;
  for (size_t i = types.size(); i-- > 0; name = name.substr(0, name.rfind('.'))) {
    types[i] = name.substr(name.rfind('.') + 1);
  }
  const bool integers = types[0] == "s32";
  const int packed = integers ? 4 : 2;

  std::array<std::array<double, 32>, 16> a{};
  std::array<std::array<double, 8>, 32> b{};
  for (int lane = 0; lane < kWarp; ++lane) {
    const int group = lane / 4;
    for (int i = 0; i < packed; ++i) {
      const int k = lane % 4 * packed + i;
      for (int r = 0; r < 4; ++r) {
        a[group + 8 * (r % 2)][k + 4 * packed * (r / 2)] =
            element_of(calls[lane].get<uint32_t>(4 + r), types[1], i);
      }
      for (int r = 0; r < 2; ++r) {
        b[k + 4 * packed * r][group] = element_of(calls[lane].get<uint32_t>(8 + r), types[2], i);
      }
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const Call& call = calls[lane];
    for (int r = 0; r < 4; ++r) {
      double sum = 0;
      for (int k = 0; k < 8 * packed; ++k)
        sum += a[lane / 4 + 8 * (r / 2)][k] * b[k][lane % 4 * 2 + r % 2];
      if (integers) {
        call.set<uint32_t>(r, call.get<uint32_t>(10 + r) + static_cast<int32_t>(sum));
      } else {
        call.set(r, static_cast<float>(call.get<float>(10 + r) + sum));
      }
    }
  }
}

/// An operand of `wgmma` in shared memory, from its descriptor.
class SharedMatrix {
 public:
  SharedMatrix(uint64_t descriptor, bool is_transposed)
      : start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        width_(256 >> (descriptor >> 62)),
        is_transposed_(is_transposed) {
    if (descriptor >> 62 == 0 || (descriptor >> 49 & 7) != 0)
      fault(CUDA_ERROR_NOT_SUPPORTED, "a matrix with no swizzle, or with a base offset");
  }

  /// `line` is a row of A or a column of B.
  uint16_t bits(unsigned line, unsigned term) const {
    const unsigned row = is_transposed_ ? term : line;
    const unsigned byte = 2 * (is_transposed_ ? line : term);
    const unsigned at =
        start_ + row / 8 * stride_ + row % 8 * width_ + byte / width_ * leading_ + byte % width_;
    uint16_t found = 0;
    std::memcpy(&found, shared_at(at ^ (at >> 7) % (width_ / 16) << 4, 2), 2);
    return found;
  }

 private:
  static unsigned field(uint64_t descriptor, int first) {
    return (descriptor >> first & 0x3fff) << 4;
  }

  unsigned start_;
  unsigned leading_;
  unsigned stride_;
  unsigned width_;  // Of the swizzle, in bytes.
  bool is_transposed_;
};

/// The two rows of A that a lane's results need.
using Rows = std::array<std::array<uint16_t, 16>, 2>;

struct RowsFromRegisters {
  std::array<uint32_t, 4> registers;
  mutable Rows rows;
};

void exchange_rows(Lanes lanes) {
  for (int lane = 0; lane < kWarp; ++lane) {
    if (lanes[lane] == nullptr)
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "not all of a warp runs wgmma");
  }
  const auto at = [&](int lane) { return static_cast<const RowsFromRegisters*>(lanes[lane]); };
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 32; ++i) {
      const int k = i % 16;
      at(lane)->rows[i / 16][k] =
          at(lane / 4 * 4 + k % 8 / 2)->registers[k / 8 * 2 + i / 16] >> (k % 2 * 16);
    }
  }
}

/// It reads shared memory and writes its results only once it is waited for. The arguments are
/// those, A, B, whether it adds, two signs, and whether each operand in memory is transposed.
void multiply_as_warpgroup(const Call& call) {
  const Instruction& own = *call.instruction;
  const size_t results = std::stoi(own.name.substr(own.name.find("m64n") + 4)) / 2;
  const bool is_shared = own.arguments.size() == results + 7;
  const size_t b = results + (is_shared ? 1 : 4);
  const unsigned thread = (thread_index.x + thread_index.y * block_shape.x) % 128;
  RowsFromRegisters given{};
  if (!is_shared) {
    for (size_t r = 0; r < 4; ++r) given.registers[r] = call.get<uint32_t>(results + r);
    meet_warp(exchange_rows, &given);
  }
  const std::optional<SharedMatrix> left =
      is_shared
          ? std::optional(SharedMatrix(call.get<uint64_t>(results), call.get<int>(b + 4) != 0))
          : std::nullopt;
  const SharedMatrix right(call.get<uint64_t>(b), own.arguments.back().value != 0);
  const Narrow type = own.has("bf16") ? kBrain : kHalf;
  const bool adds = call.get<int>(b + 1) != 0;
  // The mock's operands are the elements of one array.
  auto* sums = static_cast<float*>(call.operands[0].address);
  product_groups().back().emplace_back([=, rows = given.rows]() mutable {
    for (unsigned i = 0; left && i < 32; ++i)
      rows[i / 16][i % 16] = left->bits(thread / 32 * 16 + thread % 32 / 4 + i / 16 * 8, i % 16);
    for (size_t r = 0; r < results; ++r) {
      double sum = adds ? sums[r] : 0;
      for (unsigned k = 0; k < 16; ++k) {
        sum += double{type.widen(rows[r / 2 % 2][k])} *
               type.widen(right.bits(r / 4 * 8 + thread % 4 * 2 + r % 2, k));
      }
      sums[r] = static_cast<float>(sum);
    }
  });
}

void wait_for_products(const Call& call) {
  auto& groups = product_groups();
  for (; groups.size() > call.get<unsigned>(0) + 1; groups.pop_front()) {
    for (const auto& product : groups.front()) product();
  }
}

struct Meaning {
  const char* names;  ///< A regular expression.
  void (*run)(const Call&);
};

constexpr Meaning kMeanings[] = {
    {R"(cvt\.f32\.f16)", [](const Call& call) { call.set(0, kHalf.widen(call.get<uint16_t>(1))); }},
    {R"(cvt\.rn\.f16\.f32)",
     [](const Call& call) { call.set(0, kHalf.narrow(call.get<float>(1))); }},
    {R"(cvt\.rn\.bf16\.f32)",
     [](const Call& call) { call.set(0, kBrain.narrow(call.get<float>(1))); }},
    {R"((min|max)\.NaN\.f32)", extreme},
    {R"(cp\.async\.c[ag]\.shared\.global)", copy_asynchronously},
    {R"(cp\.async\.commit_group)", [](const Call&) { copy_groups().emplace_back(); }},
    {R"(cp\.async\.wait_group)", wait_for_copies},
    {R"(ex2\.approx\.ftz\.f32)",
     [](const Call& call) {
       call.set(0, call.get<float>(1) < -126 ? 0 : std::exp2(call.get<float>(1)));
     }},
    {R"(wgmma\.mma_async\.sync\.aligned\.m64n\d+k16\.f32\.(f16\.f16|bf16\.bf16))",
     multiply_as_warpgroup},
    {R"(wgmma\.commit_group\.sync\.aligned)", [](const Call&) { product_groups().emplace_back(); }},
    {R"(wgmma\.wait_group\.sync\.aligned)", wait_for_products},
    // The simulator of the C++ tests sees that these are there.
    {R"(wgmma\.fence\.sync\.aligned|fence\.proxy\.async\.shared::cta)", [](const Call&) {}},
    {R"(ldmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?\.shared\.b16)",
     [](const Call& call) { meet_warp(load_matrices, &call); }},
    {R"(mma\.sync\.aligned\.(m16n8k16\.row\.col\.f32\.(f16\.f16|bf16\.bf16)\.f32|)"
     R"(m16n8k32\.row\.col\.s32\.[su]8\.[su]8\.s32))",
     [](const Call& call) { meet_warp(multiply_matrices, &call); }},
};

/// One that the mock lacks has nothing to run.
Instruction parse(const std::string& text) {
  Instruction instruction{.name = text.substr(0, text.find_first_of(" ;"))};
  const std::string rest = text.substr(instruction.name.size());
  if (!std::regex_match(rest, std::regex(R"([ ,{}\[\]%0-9]*;)"))) return instruction;
  const std::regex argument("(%?)([0-9]+)");
  for (std::sregex_iterator at(rest.begin(), rest.end(), argument), end; at != end; ++at) {
    instruction.arguments.push_back({at->length(1) == 0, std::stoi(at->str(2))});
  }
  for (const auto& [names, run] : kMeanings) {
    if (std::regex_match(instruction.name, std::regex(names))) instruction.run = run;
  }
  return instruction;
}

const Instruction& find_instruction(const char* text) {
  static auto& known = *new std::map<std::string, Instruction, std::less<>>();
  const auto found = known.find(std::string_view(text));
  return found != known.end() ? found->second : known[text] = parse(text);
}

}  // namespace

void execute(const char* instruction, const Operand* operands) {
  if (*instruction == '\0') return;
  const Instruction& parsed = find_instruction(instruction);
  if (parsed.run == nullptr) fault(CUDA_ERROR_NOT_SUPPORTED, instruction);
  parsed.run({&parsed, operands});
}

/// How many rows of `ldmatrix` have had to wait for a bank so far.
extern "C" [[gnu::visibility("default")]] long mockBankConflicts() { return bank_conflicts; }

}  // namespace mock
