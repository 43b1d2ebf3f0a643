#include "rules/cpu/coded_weights.h"

#include <algorithm>
#include <functional>
#include <set>

#include "analysis/blocks.h"
#include "rules/cpu/rules.h"
#include "rules/inline_rule.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The dimensions of what the decoder writes that the product's results move.
std::vector<size_t> column_dimensions(const StageGraph& graph, size_t decoder) {
  const StageGraph::Node& own = graph.nodes[decoder];
  const Profile& product = graph.nodes[own.readers[0]].profile;
  const Operand& read =
      *std::ranges::find(product.reads, own.profile.write.buffer, &Operand::buffer);
  return filtered(axes_between(0, read.dimensions.size()), [&](size_t d) {
    const int axis = read.dimensions[d].bare_axis;
    return axis < 0 || std::cmp_less(axis, product.rank);
  });
}

}  // namespace

void lay_out_panels(Script& script, BlockRef copy, const Operand& read, size_t columns,
                    int64_t lanes, int64_t run) {
  const auto across = static_cast<size_t>(read.dimension_of(columns));
  std::vector<size_t> order =
      filtered(axes_between(0, read.dimensions.size()), [&](size_t d) { return d != across; });
  const auto has_terms = [&](size_t d) { return read.dimensions[d].steps.back() != 0; };
  std::ranges::stable_sort(order, {}, has_terms);
  Contiguity stored = {across, lanes};
  if (run > 1 && !order.empty()) stored.interleaving = {order.back(), run};
  order.push_back(across);
  script.permute(copy, order, lanes, 0, stored.interleaving);
  schedule_map(script, Stage(script, copy), {}, stored);
}

void decode_in_registers(Script& script, const std::string& dot, int64_t run) {
  const StageGraph graph(script);
  const auto is_dot = [&](const StageGraph::Node& node) { return node.block->name == dot; };
  std::vector<size_t> open = std::ranges::find_if(graph.nodes, is_dot)->producers;
  std::set<size_t> seen;
  while (!open.empty()) {
    const StageGraph::Node& node = graph.nodes[open.back()];
    const bool is_new = seen.insert(open.back()).second;
    open.pop_back();
    // A table is looked up once, as the weights are packed.
    if (!is_new || !node.is_constant || node.is_pinned || node.profile.reduces() ||
        any_of(node.profile.reads, std::mem_fn(&Operand::is_gathered))) {
      continue;
    }
    script.apply<prim::ComputeInline>(script.block(node.block->name));
    append(open, node.producers);
  }
  const BlockRef block = script.block(dot);
  for (const Buffer& source : sources_of(*script.get(block))) {
    if (graph.knowledge.is_constant(source))
      script.refusal_of([&] { script.apply<prim::CacheFields>(block, source->name, run); });
  }
}

std::optional<size_t> decoder_of(const StageGraph& graph, size_t product) {
  const StageGraph::Node& node = graph.nodes[product];
  if (!node.profile.is_contraction()) return std::nullopt;
  for (const size_t producer : node.producers) {
    const StageGraph::Node& own = graph.nodes[producer];
    if (!own.is_constant || !own.producers.empty() || !graph.is_private_map(producer) ||
        own.profile.write.buffer->dtype != DType::f32 || own.profile.reads.size() < 2 ||
        !expands(own.profile) || loads_of(*node.block, own.profile.write.buffer).size() != 1) {
      continue;
    }
    const std::vector<size_t> columns = column_dimensions(graph, producer);
    const auto has_columns = [&](const Operand& read) {
      return !read.is_gathered() && loads_of(*own.block, read.buffer).size() == 1 &&
             (!read.uses(columns[0]) || read.dimension_of(columns[0]) >= 0);
    };
    if (columns.size() == 1 && own.profile.extents[columns[0]] >= own.profile.lanes &&
        all_of(own.profile.reads, has_columns))
      return producer;
  }
  return std::nullopt;
}

Knowledge pack_codes(Script& script, const StageGraph& graph, size_t decoder) {
  const StageGraph::Node& own = graph.nodes[decoder];
  const size_t columns = column_dimensions(graph, decoder)[0];
  for (const Operand& read : own.profile.reads) {
    if (!read.uses(columns) || read.dimensions.size() == 1) continue;
    const BlockRef copy =
        script.apply<prim::CacheRead>(script.block(own.block->name), read.buffer->name, "global");
    lay_out_panels(script, copy, read, columns, graph.nodes[own.readers[0]].profile.lanes);
  }
  Knowledge knowledge = graph.knowledge;
  knowledge.decoded = own.profile.write.buffer->name;
  knowledge.constants.erase(knowledge.decoded);
  return knowledge;
}

}  // namespace tw
