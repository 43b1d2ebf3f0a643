// Who reads whom, with each stage's profile.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "analysis/edges.h"
#include "rules/stage.h"

namespace tw {

/// Which rule a stage needs. All but a regular one stay where they are, in loops of their own.
enum class StageForm : uint8_t {
  regular,
  start,  ///< The initialiser of a scatter.
  scatter,
  step,  ///< Part of a scan, or a stage that has joined its loops.
  sort,
};

/// A snapshot of the stages while they are all in their plain loops, in program order.
struct StageGraph {
  struct Node {
    Ref<Block> block;
    Profile profile;
    StageForm form = StageForm::regular;
    bool is_output = false;
    bool is_launched = false;  ///< A loop around it is bound to an axis of a GPU.
    /// It cannot move into the loops of its readers: it is an output, is not regular, or reads what
    /// is overwritten before they run.
    bool is_pinned = false;
    /// It reads tensors, and they all come from constants. Lowering, which decides by whole nests,
    /// may still compute it in each call, as where a size is open.
    bool is_constant = false;
    /// Its tensor is far larger than any argument, or grows with the square of an open size.
    bool outgrows_arguments = false;
    /// The most terms along its last axis that conditions on indices leave, as those of a sliding
    /// window do; or else `kMaxExtent`.
    int64_t band = kMaxExtent;
    double live_points = 0;  ///< Those of the profile that its conditions are likely to leave.
    std::vector<size_t> readers;
    std::vector<size_t> producers;
    std::shared_ptr<Edges> edges;  ///< It keeps its answers.

    /// Whether its rows are ragged, and each likely to take a small part of its room.
    bool is_sparse() const { return live_points * 64 < profile.points(); }
  };

  explicit StageGraph(const Script& script);

  /// The last producer of a stage, if it is a reduction that this stage alone reads, one element to
  /// one.
  std::optional<size_t> reduction_behind(size_t index) const;
  /// The reduction around which a stage's loops are built: itself, or the one behind it.
  std::optional<size_t> anchor_of(size_t index) const {
    return nodes[index].profile.reduces() ? index : reduction_behind(index);
  }
  /// Whether it does not reduce, and can move into the loops of its one reader.
  bool is_private_map(size_t index) const {
    return !nodes[index].is_pinned && nodes[index].readers.size() == 1 &&
           !nodes[index].profile.reduces();
  }

  std::vector<Node> nodes;
  Knowledge knowledge;

 private:
  void pin_readers_of(const OldValue& old);
  std::vector<std::pair<size_t, size_t>> reads_before_writes_;  // Of old values.
};

}  // namespace tw
