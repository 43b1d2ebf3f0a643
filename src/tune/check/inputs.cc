#include "tune/check/inputs.h"

#include <algorithm>
#include <exception>
#include <optional>

#include "analysis/conditions.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "support/lists.h"
#include "support/random.h"
#include "tune/check/outputs.h"

namespace tw {
namespace {

/// The limit for a value that reaches an index by way of arithmetic: it is 0 or 1.
constexpr int64_t kIndirectLimit = 2;

/// The same for a bound that no tensor limits, and that only says how long a call takes.
constexpr int64_t kShortRange = 128;

/// A clamp leaves a value that is in range as it is.
const Load* load_under_casts(const Expr& e) {
  const auto* clamp = e.as<Binary>();
  if (clamp != nullptr && (clamp->op == BinaryOp::min || clamp->op == BinaryOp::max) &&
      !has_node<Load>(clamp->b)) {
    return load_under_casts(clamp->a);
  }
  const auto* cast = e.as<Cast>();
  return cast != nullptr ? load_under_casts(cast->value) : e.as<Load>();
}

template <class T, class Draw>
void fill_as(const TensorView& tensor, const Draw& draw) {
  const int64_t count = byte_size(tensor.dtype, tensor.shape) / size_of(tensor.dtype);
  std::generate_n(static_cast<T*>(tensor.data), count, [&] { return static_cast<T>(draw()); });
}

template <class Draw>
void fill_floats(const TensorView& tensor, const Draw& draw) {
  if (tensor.dtype == DType::f32) return fill_as<float>(tensor, draw);
  if (tensor.dtype == DType::f64) return fill_as<double>(tensor, draw);
  // Rounding each element would take longer than tuning a large kernel does.
  std::vector<uint16_t> rounded(4096);
  for (uint16_t& bits : rounded) bits = to_narrow_bits(tensor.dtype, draw());
  Random random(rounded[0]);
  fill_as<uint16_t>(tensor, [&] { return rounded[random.bits() % 4096]; });
}

template <class Draw>
void fill_integers(const TensorView& tensor, const Draw& draw) {
  switch (size_of(tensor.dtype)) {
    case 1: return fill_as<uint8_t>(tensor, draw);
    case 2: return fill_as<uint16_t>(tensor, draw);
    case 4: return fill_as<uint32_t>(tensor, draw);
    default: return fill_as<uint64_t>(tensor, draw);
  }
}

}  // namespace

Shape fixed_shape(const Buffer& buffer) {
  return mapped(buffer->shape, [](const Expr& extent) { return evaluate_extent(extent, {}, {}); });
}

std::span<const Recipe> recipes() {
  static constexpr Recipe kRecipes[] = {{-1, 1},       {0.1, 1},      {1, 2},
                                        {0.001, 0.01}, {-1, 1, true}, {0.1, 1, true}};
  return kRecipes;
}

void settle_on_inputs(size_t attempts, FunctionRef<double(size_t)> attempt) {
  constexpr double kGoodShare = 0.9;
  std::exception_ptr first_error;
  std::optional<size_t> best;
  double best_share = -1;
  for (size_t i = 0; i < attempts; ++i) {
    try {
      const double share = attempt(i);
      if (share >= kGoodShare) return;
      if (share > best_share) std::tie(best, best_share) = std::pair(i, share);
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (!best) std::rethrow_exception(first_error);
  if (*best != attempts - 1) attempt(*best);
}

InputGenerator::InputGenerator(const Func& plain) {
  for (const Param& param : plain.params) {
    if (param.role == ParamRole::output) continue;
    const int64_t elements = byte_size(DType::u8, fixed_shape(param.buffer));
    largest_input_ = std::max(largest_input_, elements);
  }
  if (!plain.body.defined()) return;

  const auto limit = [&](const Buffer& buffer, int64_t to) {
    int64_t& known = index_limits_.try_emplace(buffer, to).first->second;
    known = std::min(known, to);
  };
  const auto limit_sources = [&](const Expr& value, int64_t to) {
    if (const Load* source = load_under_casts(value)) {
      limit(source->buffer, to);
      return;
    }
    visit<Load>(value,
                [&](const Load& source) { limit(source.buffer, std::min(to, kIndirectLimit)); });
  };
  visit<CheckedIndex>(plain.body, [&](const CheckedIndex& check) {
    // This only reports what another check, which is clamped, would have found.
    if (is_assertion(check)) return;
    const int64_t extent = evaluate_extent(check.extent, {}, {});
    limit_sources(check.value,
                  extent > kEndlessExtent ? kShortRange : std::max<int64_t>(extent, 1));
  });
  // A tensor that gives both ends of a range cuts an axis into rows.
  visit<Binary>(plain.body, [&](const Binary& test) {
    const Load* start = test.op == BinaryOp::lt ? load_under_casts(test.a) : nullptr;
    const Load* end = load_under_casts(test.b);
    if (start != nullptr && end != nullptr && start->buffer == end->buffer)
      offsets_.insert(start->buffer);
  });
  // Producers come before their consumers, so one backward pass reaches the inputs.
  std::vector<const Store*> stores;
  visit<Store>(plain.body, [&](const Store& store) { stores.push_back(&store); });
  std::reverse(stores.begin(), stores.end());
  for (const Store* store : stores) {
    if (leads_to_index(store->buffer)) limit_sources(store->value, index_limits_.at(store->buffer));
  }
}

void InputGenerator::fill(const Buffer& input, const TensorView& tensor,
                          const Recipe& recipe) const {
  Random random(hash_text(input->name));
  if (leads_to_index(input)) {
    const int value_bits =
        tensor.dtype == DType::boolean ? 1 : std::min(8 * size_of(tensor.dtype) - 1, 62);
    const int64_t limit =
        recipe.zero_indices ? 1 : std::min(index_limits_.at(input), int64_t{1} << value_bits);
    if (is_float(tensor.dtype)) {
      fill_floats(tensor, [&] { return random.real() * static_cast<double>(limit - 1); });
    } else if (offsets_.contains(input)) {
      std::vector<uint64_t> values(byte_size(DType::u8, tensor.shape));
      std::ranges::generate(values, [&] { return random.below(limit); });
      std::ranges::sort(values);
      auto next = values.begin();
      fill_integers(tensor, [&] { return *next++; });
    } else {
      fill_integers(tensor, [&] { return random.below(limit); });
    }
  } else if (is_float(tensor.dtype)) {
    fill_floats(tensor, [&] { return recipe.lo + (recipe.hi - recipe.lo) * random.real(); });
  } else if (tensor.dtype == DType::boolean) {
    fill_integers(tensor, [&] { return random.bits() & 1; });
  } else if (recipe.lo > 0) {
    fill_integers(tensor, [&] { return 1 + random.bits() % 127; });
  } else {
    // Bytes take every value, and wider integers the same ones.
    const uint64_t offset = is_signed(tensor.dtype) ? 128 : 0;
    fill_integers(tensor, [&] { return random.bits() % 256 - offset; });
  }
}

void InputGenerator::fill_small_integers(const Buffer& input, const TensorView& tensor,
                                         bool positive) const {
  // A sum in `f32` is sure to be exact only while its terms' magnitudes add up to 2^24 at most.
  const uint64_t spread = largest_input_ > (1 << 21) ? 0 : 1;
  const uint64_t signs = positive ? 0 : 2;
  Random random(~hash_text(input->name));
  fill_floats(tensor, [&] {
    constexpr double kValues[] = {1, 2, -1, -2};
    return kValues[random.bits() & (spread | signs)];
  });
}

std::map<std::string, Tensor> generate_missing_inputs(const Func& plain,
                                                      std::map<std::string, Tensor> tensors) {
  std::vector<Buffer> missing;
  std::vector<TensorView> views;
  const auto shapes =
      mapped(plain.params, [](const Param& param) { return fixed_shape(param.buffer); });
  for (const Param& param : plain.params) {
    const Buffer& buffer = param.buffer;
    const Shape& shape = shapes[views.size()];
    if (param.role == ParamRole::output) {
      views.push_back({nullptr, buffer->dtype, shape});
      continue;
    }
    if (tensors.try_emplace(buffer->name, buffer->dtype, shape).second) missing.push_back(buffer);
    views.push_back(tensors.at(buffer->name).view());
  }
  if (missing.empty()) return tensors;

  const InputGenerator generator(plain);
  try {
    settle_on_inputs(recipes().size(), [&](size_t i) {
      for (const Buffer& input : missing)
        generator.fill(input, tensors.at(input->name).view(), recipes()[i]);
      return OutputChecker(plain, views, [] {}).informative_share();
    });
  } catch (const Error& error) {
    fail("no generated inputs suit '{}'; give sample inputs.\n{}", plain.name, error.what());
  }
  return tensors;
}

}  // namespace tw
