// What the scatter rule decides: how threads share the points, and how one thread takes them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rules/axis_loops.h"
#include "support/integers.h"

namespace tw {

/// A thread's part of a row should be several cache lines.
constexpr int64_t kNarrowestColumns = 64;

/// The axes of a scatter, by where their loops belong.
struct ScatterShape : ScatterAxes {
  ScatterShape(Script& script, BlockRef block);
  /// Of the stage that takes the terms of `whole` into copies of its target.
  ScatterShape(Script& script, BlockRef block, const ScatterShape& whole);

  const Profile& profile() const { return stage.profile; }
  int64_t vectors() const { return lanes > 1 ? ceil_div(profile().extents[*columns], lanes) : 1; }
  /// Whether its producers can be computed for a chunk of its terms at a time.
  bool suits_chunks() const;

  std::optional<size_t> columns;  ///< The last axis of several values, if it is free.
  int64_t lanes = 1;              ///< Over 1 if vectors go along the columns.
  std::vector<size_t> rows;       ///< The free axes that threads may share out.
  /// In the order of their loops, all but the addressed axes and those of vectors. If there is an
  /// `along`, it ends the outer ones, and the inner ones are short.
  std::vector<size_t> outer;
  std::vector<size_t> inner;
  std::optional<size_t> along;  ///< A long axis of terms, of which a step may take several.

 private:
  void choose_lanes(const Target& target);
  void choose_long_terms(const Script& script);
};

enum class ScatterSharing : uint8_t { serial, by_rows, by_columns, by_owners, by_parts };

/// Which terms a step takes. An update waits for the last one of its element, so those of a step
/// should go to different elements.
enum class ScatterSteps : uint8_t {
  neighbours,  ///< As they come.
  streams,     ///< From places far apart, which sorted subscripts send to different elements.
  copies,      ///< Neighbours, each to a copy of a small target.
  lanes,       ///< A vector of them, which each of a few elements looks through for its own.
};

struct ScatterPlan {
  ScatterSharing sharing = ScatterSharing::serial;
  int64_t owners = 1;
  int64_t parts = 1;       ///< Of the terms, each with copies of the target.
  int64_t least_part = 1;  ///< In terms, where a size is open.
  ScatterSteps steps = ScatterSteps::neighbours;
  int64_t ways = 1;  ///< The terms of a step.

  bool is_shared() const { return sharing != ScatterSharing::serial; }
  /// For each part.
  int64_t copies() const { return steps == ScatterSteps::copies ? ways : 1; }
  bool has_copies() const { return parts > 1 || copies() > 1; }
};

/// Decides alike for one scatter, or for several over the same points.
ScatterPlan plan_scatters(Script& script, const std::vector<ScatterShape>& shapes);

}  // namespace tw
