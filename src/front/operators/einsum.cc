#include "front/operators/einsum.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "front/operators/text.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/source_text.h"

namespace tw::ops {
namespace {

/// With `hidden` axes for its "...", if it has one.
Labels labels_of(std::string_view term, size_t hidden) {
  const size_t dots = term.find("...");
  Labels labels;
  for (size_t at = 0; at < term.size(); at += at == dots ? 3 : 1) {
    if (at == dots) {
      for (int label = -static_cast<int>(hidden); label < 0; ++label) labels.push_back(label);
    } else if ((term[at] >= 'a' && term[at] <= 'z') || (term[at] >= 'A' && term[at] <= 'Z')) {
      labels.push_back(term[at]);
    } else {
      fail("'{}' in '{}' is not a letter or part of one '...'",
           term.substr(at, character_length(term.substr(at))), term);
    }
  }
  return labels;
}

Labels operand_labels(std::string_view term, size_t rank) {
  const size_t named = labels_of(term, 0).size();
  Labels labels = labels_of(term, std::max(rank, named) - named);
  if (labels.size() != rank) fail("'{}' names {} axes, but its operand has {}", term, named, rank);
  return labels;
}

/// `arrow` is "->" and the result's term, or is empty. `all` has the labels of every operand.
Labels result_labels(std::string_view arrow, Labels all) {
  std::ranges::sort(all);
  std::string implied = "...";
  for (const int label : all) {
    if (label > 0 && std::ranges::count(all, label) == 1) implied += static_cast<char>(label);
  }
  const size_t hidden = all.empty() ? 0 : std::max(-all[0], 0);
  Labels labels = labels_of(arrow.empty() ? implied : arrow.substr(2), hidden);
  for (const int label : labels) {
    if (std::ranges::count(labels, label) > 1) fail("'{:c}' in the result is repeated", label);
    if (!contains(all, label)) fail("'{:c}' in the result is in no operand", label);
  }
  return labels;
}

/// Those that the `tensors` have, in the order in which they first appear.
Labels labels_among(const EinsumPlan& plan, const std::vector<size_t>& tensors) {
  Labels labels;
  for (const size_t tensor : tensors) {
    for (const int label : plan.labels[tensor]) add_once(labels, label);
  }
  return labels;
}

/// Two at a time, so that the work is a sum of the products' costs and not their product.
void add_contractions(EinsumPlan& plan, const Labels& result,
                      const std::map<int, double>& extents) {
  const auto terms_of = [&](const std::vector<size_t>& pair) {
    double terms = 1;
    for (const int label : labels_among(plan, pair)) terms *= extents.at(label);
    return terms;
  };
  std::vector<size_t> left = axes_between(0, plan.labels.size());
  while (left.size() > 2) {
    std::vector<std::vector<size_t>> pairs;
    for (size_t i = 0; i < left.size(); ++i) {
      for (size_t j = i + 1; j < left.size(); ++j) pairs.push_back({left[i], left[j]});
    }
    const auto& pair = plan.contractions.emplace_back(std::ranges::min(pairs, {}, terms_of));
    std::erase_if(left, [&](size_t tensor) { return contains(pair, tensor); });
    Labels needed = labels_among(plan, left);
    append(needed, result);
    left.push_back(plan.labels.size());
    plan.labels.push_back(
        filtered(labels_among(plan, pair), [&](int label) { return contains(needed, label); }));
  }
  plan.contractions.push_back(left);
  plan.labels.push_back(result);
}

}  // namespace

EinsumPlan plan_einsum(std::string_view equation, const std::vector<std::vector<int64_t>>& shapes) {
  std::string compact(equation);
  std::erase_if(compact, [](unsigned char c) { return c < 0x80 && std::isspace(c) != 0; });
  std::string_view terms = std::string_view(compact).substr(0, compact.find("->"));
  const std::string_view arrow = std::string_view(compact).substr(terms.size());
  const size_t count = std::ranges::count(terms, ',') + 1;
  if (count != shapes.size())
    fail("'{}' has {} operands, but {} are given", equation, count, shapes.size());

  EinsumPlan plan;
  Labels all;
  std::map<int, double> extents;
  for (const std::vector<int64_t>& shape : shapes) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels& labels = plan.labels.emplace_back(operand_labels(term, shape.size()));
    append(all, labels);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      double& extent = extents.try_emplace(labels[axis], 1).first->second;
      if (shape[axis] != 1) extent = static_cast<double>(shape[axis]);
    }
  }
  add_contractions(plan, result_labels(arrow, all), extents);
  return plan;
}

}  // namespace tw::ops
