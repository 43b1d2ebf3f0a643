// Kernels that update, scatter, scan and sort, and whose loops are ragged.
#include <array>
#include <regex>

#include "differential/program.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;
using Words = std::vector<std::string>;

// Every tensor is [A, B]. In a form, @ is the tensor that it defines, X and Y are earlier ones,
// and ? is the assignment of a scatter. `n` and `m` hold any integers.
const Words kPlain = {
    "@[i < A, j < B] = X[i, j] + 2 * Y[i, j];",
    "@[i < A, j < B] = X[A - 1 - i, j] - Y[i, (j + 1) % B];",
    "@[i < A, j < B] = X[i, j] - max(Y[i, k] for k < B);",
    "@[i < A, j < B] = sum(X[i, k] * w[k, j] for k < B);",
    "@[i < A, j < B] = X[i, j] if j <= i else 0;",
    "@[i < A, j < B] = 0 if i32(j) >= n[i] else X[i, j];",
};
const Words kRagged = {
    "@[i < A, j < B] = sum(X[i, k] for k < j + 1);",
    "@[i < A, j < B] = sum(X[k, j] * Y[i, j] for i <= k < A);",
    "@[i < A, j < B] = sum(X[i, k] * w[k, j] for k < min(i + 1, B));",
    "@[i < A, j < B] = sum(X[i, k] * w[k, j] if k <= i else 0 for k < B);",
    "@[i < A, j < B] = max(X[i, k] for max(j - 2, 0) <= k < j + 1) + Y[i, j];",
    "@[i < A, j < B] = sum(X[k, j] for k < n[0] % (A + 1));",
    "@[i < A, j < B] = sum(X[i, k] * w[k, j] for k < n[i] % (B + 1));",
    "@[i < A, j < B] = sum(X[k, j] for n[i] % A <= k < m[i, 0] % (A + 1));",
    "@[i < A, j < B] = sum(X[i, k] * Y[m[i, k] % A, j] for n[i] % B <= k < m[i, j] % (B + 1));",
    "@[i < A, j < B] = sum(X[i, k] if i32(k) < n[i] else 0 for k < B) + Y[i, j];",
    "@[i < A, j < B] = sum(X[(i + k) % A, j] for n[i] % 3 <= k < m[i, j] % 7);",
    "@[i < A, j < B] = sum(max(X[k, l] for l < B) for k < n[i] % (A + 1)) + Y[i, j];",
    "@[i < A, j < B] = sum(X[k, l] for k < i + 1, n[k] % B <= l < j + 1);",
    "@[i < A, j < B] = X[i, argmax(Y[i, k] for k < j + 1)];",
};
const Words kScans = {
    "@[i < A, j < B] = X[i, j] + (@[i, j - 1] if j > 0 else 0);",
    "@[i < A, j < B] = X[i, j] + (min(Y[i, j], 1) * @[i - 1, j] if i > 0 else 0);",
    "@[i < A, j < B] = X[i, j] if i < 2 else max(@[i - 1, j], @[i - 2, j]) + Y[i, j];",
    "@[i < A, j < B] = X[i, j] + (@[i - 1, (j + 1) % B] if i > 0 else 0);",
    "@[i < A, j < B] = X[i, j] + (@[A - 1 - i, j - 1] if j > 0 else 0);",
    "@[i < A, j < B] = X[i, j] + (max(@[i - 1, k] + w[k, j] for k < B) if i > 0 else 0);",
    "@[i<A, j<B] = clamp(X[i, j] + (sum(@[i-1, k] * w[k, j] for k < B) if i > 0 else 0), 0, 3);",
    "@[i < A, j < B] = clamp(X[i, j] - sum(w[j, k] * @[i, k] for k < j), 0, 3);",
    // Backwards.
    "@[i < A, j < B] = X[i, j] + (@[i, j + 1] if j + 1 < B else 0);",
    "@[i < A, j < B] = X[i, j] if i + 2 >= A else max(@[i + 1, j], @[i + 2, j]) + Y[i, j];",
    "@[i < A, j < B] = clamp(X[i, j] - sum(w[j, k] * @[i, k] for j + 1 <= k < B), 0, 3);",
    // Along both axes.
    "@[i < A, j < B] = X[i, j] + max(@[i - 1, j] if i > 0 else 0, @[i, j - 1] if j > 0 else 0);",
    R"(@[i < A, j < B] = X[i, 0] + Y[0, j] + (0 if i == 0 or j == 0 else min(@[i - 1, j], @[i,
       j - 1], @[i - 1, j - 1]));)",
    R"(@[i < A, j < B] = X[i, j] + max(@[i + 1, j] if i + 1 < A else 0, @[i, j - 1] if j > 0
       else 0, @[i + 1, j + 1] if i + 1 < A and j + 1 < B else 0);)",
    // Of several tensors, or with readers that need only some of its steps.
    R"(@u[i < A, j < B] = X[i, j] + (@[i - 1, j] if i > 0 else 0); @[i < A, j < B] = max(@u[i,
       j], @u[i - 1, j] if i > 0 else Y[i, j]);)",
    R"(@u[i < A] = max(@[i + 1, k] for k < B) if i + 1 < A else 0; @[i < A, j < B] = X[i, j] +
       @u[i];)",
    R"(@u[i < A, j < B] = max(@u[i, j - 1], @[i, j - 1] - 1) if j > 0 else X[i, j]; @[i < A, j
       < B] = Y[i, j] + max(@u[i, j], @[i - 1, j] if i > 0 else 0);)",
    R"(@u[i < A, j < B] = max(@[i - 1, j] if i > 0 else 0, @u[i, j - 1] if j > 0 else X[i,
       j]); @[i < A, j < B] = Y[i, j] + max(@u[i, j], @[i, j + 1] if j + 1 < B else 0);)",
    R"(@u[i < A, j < B] = X[i, j] + (@u[i, j - 1] if j > 0 else 0); @[i < A, j < B] = @u[i, j]
       - (@u[i, j - 2] if j > 1 else 0);)",
    R"(@u[i < A, j < B] = X[i, j] + max(@u[i - 1, j] if i > 0 else 0, @u[i, j - 1] if j > 0
       else 0); @v = max(@u[k, l] for k < A, l < B); @[i < A, j < B] = @u[A - 1, j] + @v;)",
};
const Words kSorts = {
    "@[i < A, j < B] = Y[i, argsort(X[i, k] for k < B)[j]];",
    "@[i < A, j < B] = Y[argsort_descending(X[k, j] for k < A)[min(i, 2)], j];",
    "@[i < A, j < B] = X[i, j] + Y[i, argsort(n[k % A] for k < B)[0]];",
};
const Words kScatters = {
    "@[n[i] % A, j] ? X[i, j] for i < A, j < B;",
    "@[n[i] % A, j] ? X[i, j] for j < B, i < A;",
    "@[i, m[i, j] % B] ? X[i, j] for i < A, j < B;",
    "@[m[i, j] % A, j] ? X[i, j] + Y[i, 0] for i < A, j < B;",
    "@[n[i] % A, m[i, j] % B] ? X[i, j] for i < A, j < B;",
    "@[n[0] % A, j] ? X[0, j] for j < B;",
    "@[i, n[i] % B] ? sum(X[i, k] for k < B) for i < A;",
    "@[i // 2, j] ? X[i, j] for i < A, j < B;",
    "@[i, j - 1] ? X[i, j] for i < A, 1 <= j < B;",
    "@[i, j] ? X[k, j] for i < A, j < B, k < A;",
    "@[i, j] ? X[i, j] for i < A, j < n[i] % (B + 1);",
    "@[m[i, j] % A, 0] ? X[i, j] for i < A, n[i] % B <= j < B;",
};
const Words kUpdates = {
    "@[i, j] = 2 * @[i, j] + X[i, j];",
    "@[i, j] = @[i, j] + sum(X[i, k] * w[k, j] for k < B);",
    "@[i, j] = X[i, j] if n[i] > 0 else @[i, j];",
    "@[i, j] = sum(X[i, k] for k < B);",
    "@[n[i] % A, j] = X[i, j] - @[n[i] % A, j] for i < A, j < B;",
};

// These check indices, or leave elements unused.
const Words kGathers = {
    "@[i < A, j < B] = X[n[i], j];",
    "@[i < A, j < B] = X[i, m[i, j]] + Y[i, j];",
    "@[i < A, j < B] = X[n[m[i, j]], m[i, 0]];",
    "@[i < A, j < B] = sum(X[i, k] * w[m[i, j], k] for k < B);",
    "@[i < A, j < B] = X[i, m[i, j]] if m[i, j] >= 0 else Y[n[i], j];",
    "@[i < A, j < B] = X[i, j] if Y[i, m[i, j]] > 0 and j < i else 1;",
    "@[i < A, j < B] = X[i, j] if (Y[i, m[i, j]] > 0) | (j < i) else 1;",
    "@[i < A, j < B] = X[i, j] if j < i and Y[i, j] > 0 else 1;",
    "@[i < A, j < B] = sum(X[i, k] if Y[i, m[i, k]] > 0 and k < j else 0 for k < B);",
    "@[i < A, j < B] = sum(X[i, k] if j < i else 0 for k < n[i]);",
    "@[i < A, j < B] = sum(X[i, m[i, k]] for k < n[i]) if j > 0 else Y[i, j];",
    "@[i < A, j < B] = X[i, j] if Y[i, j] > 1 else 0;",
    "@[i < A, j < B] = X[i, j] if 0 <= m[i, j] < B and 0 <= n[i] < A else 0;",
    "@[i < A, j < B] = X[i // 2, j // 3];",
    "@[i < A, j < B] = X[0, j] + Y[i, 0];",
};
const Words kCheckedScans = {
    "@[i < A, j < B] = X[i, j] + (@[i, j - 1] if m[i, j] < 0 else 0);",
    "@[i < A, j < B] = X[i, j] + (@[i - 1, m[i, j]] if i > 0 else 0);",
    "@[i < A, j < B] = X[i, m[i, j]] if j == 0 or @[i, j - 1] > 0 else 1;",
    "@[i < A, j < B] = X[i, j] + (@[i, j + 1] if m[i, j] < 0 else 0);",
    R"(@u[i < A, j < B] = X[i, m[i, j]] + (@[i - 1, j] if i > 0 else 0); @[i < A, j < B] =
       @u[i, j] if Y[i, j] > 0 else 1;)",
    R"(@u[i < A, j < B] = max(@[i - 1, k] for k < j + 1) if i > 0 else X[i, j]; @[i < A, j <
       B] = Y[n[i], j] if @u[i, j] > 2 else @u[i, j];)",
};
const Words kCheckedUpdates = {
    "@[n[i], j] = X[i, j] if @[n[i], j] > 0 else 1 for i < A, j < B;",
    "@[n[i], j] ? X[i, j] if j < i else 0 for i < A, j < B;",
};

class Generator {
 public:
  Generator(uint64_t seed, bool has_wrong_indices)
      : random_(seed), type_(random_.pick(std::array{DType::f32, DType::f32, DType::i32})) {
    program_.has_wrong_indices = has_wrong_indices;
    program_.seed = seed;
    for (const char* size : {"A", "B"}) {
      program_.sizes[size] = random_.chance(0.3) ? random_.between(17, 36) : random_.between(1, 12);
      if (random_.chance(0.2)) program_.open.insert(size);
    }
    const bool is_constant = !program_.open.contains("B") && random_.chance(0.3);
    program_.tensors = {{"n", DType::i32, {"A"}},
                        {"m", DType::i64, {"A", "B"}},
                        {"w", type_, {"B", "B"}, is_constant ? Role::constant : Role::input},
                        {"x0", type_, {"A", "B"}}};
  }

  Program draw() && {
    const int64_t count = random_.between(1, 4);
    std::vector<Role> roles;
    Words readable = {"x0"};
    for (int64_t i = 0; i < count; ++i) {
      const size_t role = random_.weighted(std::array{i + 1 < count ? 3.0 : 0.0, 1.0, 1.0});
      roles.push_back(std::array{Role::intermediate, Role::output, Role::inout}.at(role));
      // Earlier definitions read its old value.
      if (roles.back() == Role::inout) readable.push_back(fmt::format("t{}", i));
    }
    for (size_t i = 0; i < roles.size(); ++i) {
      const std::string name = fmt::format("t{}", i);
      std::erase(readable, name);
      program_.tensors.push_back(
          {name, type_, {"A", "B"}, roles[i], filled(form_for(roles[i]), name, readable)});
      readable.push_back(name);
    }
    return std::move(program_);
  }

 private:
  std::string form_for(Role role) {
    const std::array families = {&kPlain,   &kRagged,  &kSorts,        &kScans,         &kScatters,
                                 &kUpdates, &kGathers, &kCheckedScans, &kCheckedUpdates};
    const bool is_inout = role == Role::inout;
    const double checked = program_.has_wrong_indices ? 1 : 0;
    const std::array weights = {3.0,
                                3.0,
                                1.0,
                                is_inout ? 0.0 : 3.0,
                                role == Role::intermediate ? 0.0 : 6.0,
                                is_inout ? 6.0 : 0.0,
                                14 * checked,
                                is_inout ? 0.0 : 2 * checked,
                                is_inout ? 3 * checked : 0.0};
    std::string form = random_.pick(*families.at(random_.weighted(weights)));
    if (!program_.has_wrong_indices || random_.chance(0.4)) return form;
    // These are what keeps a subscript or a bound in range.
    static const std::regex kRemainder(R"(([nm]\[[a-z0, ]*\]) % ([AB]|\([AB] \+ 1\)))");
    return std::regex_replace(form, kRemainder, "$1");
  }

  std::string filled(const std::string& form, const std::string& name, const Words& readable) {
    const std::string x = random_.chance(0.7) ? readable.back() : random_.pick(readable);
    const std::string y = random_.pick(readable);
    const std::string assignment =
        random_.pick(Words{"=", "=", "+=", "+=", "+=", "max=", "min=", "*="});
    std::string text;
    for (const char c : form) {
      switch (c) {
        case '@': text += name; break;
        case 'X': text += x; break;
        case 'Y': text += y; break;
        case '?': text += assignment; break;
        default: text += c;
      }
    }
    return text;
  }

  Random random_;
  DType type_;
  Program program_;
};

}  // namespace

Program draw_update(uint64_t seed) { return Generator(seed, false).draw(); }

Program draw_checked(uint64_t seed) { return Generator(seed, true).draw(); }

}  // namespace tw::differential
