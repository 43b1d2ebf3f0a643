#include "search/cost_model.h"

#include <xgboost/c_api.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int kRounds = 40;
constexpr std::array<std::pair<const char*, const char*>, 10> kParameters = {{
    {"verbosity", "0"},
    {"nthread", "1"},
    {"seed", "0"},
    {"tree_method", "hist"},
    {"max_bin", "64"},
    {"objective", "reg:squarederror"},
    {"base_score", "0.7"},
    {"max_depth", "5"},
    {"eta", "0.15"},
    {"min_child_weight", "1"},
}};

using Owned = std::unique_ptr<void, int (*)(void*)>;

void check(int status) {
  if (status != 0) internal_error("XGBoost: {}", XGBGetLastError());
}

Owned matrix_of(const FeatureRows& rows, size_t width) {
  std::vector<float> cells(rows.size() * width, std::nanf(""));
  for (size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(rows[i].begin(), std::min(width, rows[i].size()), &cells[i * width]);
  }
  DMatrixHandle matrix = nullptr;
  check(XGDMatrixCreateFromMat_omp(cells.data(), rows.size(), width, std::nanf(""), &matrix, 1));
  return {matrix, XGDMatrixFree};
}

}  // namespace

// It learns speed relative to the fastest, which spends the trees on the top of the ranking.
CostModel::CostModel(const FeatureRows& rows, const std::vector<double>& seconds)
    : fastest_(std::ranges::min(seconds)), booster_(nullptr, XGBoosterFree) {
  for (const auto& row : rows) width_ = std::max(width_, row.size());
  const Owned matrix = matrix_of(rows, width_);
  const auto speeds =
      mapped(seconds, [&](double time) { return static_cast<float>(fastest_ / time); });
  check(XGDMatrixSetFloatInfo(matrix.get(), "label", speeds.data(), speeds.size()));
  DMatrixHandle handle = matrix.get();
  BoosterHandle booster = nullptr;
  check(XGBoosterCreate(&handle, 1, &booster));
  booster_.reset(booster);
  for (const auto& [name, value] : kParameters) check(XGBoosterSetParam(booster, name, value));
  for (int round = 0; round < kRounds; ++round)
    check(XGBoosterUpdateOneIter(booster, round, handle));
}

std::vector<double> CostModel::predict(const FeatureRows& rows) const {
  if (rows.empty()) return {};
  const Owned matrix = matrix_of(rows, width_);
  bst_ulong count = 0;
  const float* speeds = nullptr;
  check(XGBoosterPredict(booster_.get(), matrix.get(), 0, 0, 0, &count, &speeds));
  return mapped(std::span(speeds, count),
                [&](float speed) { return fastest_ / std::max(speed, 1e-3F); });
}

}  // namespace tw
