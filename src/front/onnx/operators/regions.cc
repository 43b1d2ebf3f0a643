// Operators on the boxes of a detector.
#include "front/onnx/call.h"

namespace tw::onnx {
namespace {

/// The samples of each box along one axis of the image. Each has two taps.
class BoxAxis {
 public:
  /// `coordinate` is the column of the boxes that has their start along the image's `axis`.
  BoxAxis(Builder& b, const Call& call, size_t axis, int64_t coordinate, Expr bins)
      : length_(b.extent(call["x"], axis)), bins_(std::move(bins)) {
    b.require(lt(0, length_), "an empty axis cannot be sampled");
    const Buffer boxes = call["boxes"];
    const DType wide = arithmetic_type(call.dtype());
    const Dims each = {b.extent(boxes, 0)};
    const bool is_centred = call.word("coordinate_transformation_mode") == "half_pixel";
    const auto edge = [&](int64_t column) {
      return b.define(wide, each, "{} * {} - {}", read(boxes, {index(0), column}),
                      call.real("spatial_scale"), is_centred ? 0.5 : 0.0);
    };
    start_ = edge(coordinate);
    bin_ = b.map(wide, is_centred ? "({} - {}) / {}" : "max({} - {}, 1) / {}", edge(coordinate + 2),
                 start_, bins_);
    const int64_t ratio = call.integer("sampling_ratio");
    if (ratio < 0 || ratio > kMostSamples) fail("'sampling_ratio' is {}", ratio);
    if (ratio == 0) {
      const Buffer counts = b.map(DType::i64, "clamp(i64(ceil({})), 0, {})", bin_, kMostSamples);
      count_ = read(counts, {index(0)});
      return;
    }
    // All channels share them.
    count_ = text("{}", ratio);
    const Dims shape = each + Dims{bins_, ratio, 2};
    const Tap own = tap(index(1), index(2), index(3));
    tables_ = {b.define(DType::i64, shape, own.position), b.define(wide, shape, own.weight)};
  }

  struct Tap {
    std::string position;
    std::string weight;
  };

  /// This and `tap` are formulas for the box `i0`.
  const std::string& count() const { return count_; }

  Tap tap(const Piece& bin, const Piece& sample, const Piece& side) const {
    if (!tables_.empty()) {
      const Pieces at = {index(0), bin, sample, side};
      return {read(tables_[0], at), read(tables_[1], at)};
    }
    const std::string at =
        text("({0} + {2} * {1} + ({3} + 0.5) * {1} / {5}({4}))", read(start_, {index(0)}),
             read(bin_, {index(0)}), bin, sample, count_, bin_->dtype);
    const std::string inside = text("clamp({}, 0, {})", at, length_ - 1);
    return {text("clamp(i64({}) + {}, 0, {})", inside, side, length_ - 1),
            text("(({0} - floor({0}) if {1} == 1 else 1 - ({0} - floor({0}))) if -1 <= {2} <= {3} "
                 "else 0)",
                 inside, side, at, length_)};
  }

 private:
  /// Along one axis of a bin. It bounds the time that a box of absurd size takes.
  static constexpr int64_t kMostSamples = 1 << 12;

  Expr length_;
  Expr bins_;
  Buffer start_;
  Buffer bin_;
  std::string count_;
  Buffers tables_;  ///< Of positions and weights, if all boxes have as many samples.
};

Buffers roi_align(Builder& b, const Call& call) {
  const Buffer x = call.of_rank("x", 4);
  const Expr boxes = b.extent(call.of_rank("boxes", 2), 0);
  call.of_shape("boxes", {boxes, 4});
  const Dims shape = {boxes, b.extent(x, 1), call.extent("output_height"),
                      call.extent("output_width")};
  b.require(lt(0, min(shape[2], shape[3])), "the result's height and width must be positive");
  const BoxAxis down(b, call, 2, 1, shape[2]);
  const BoxAxis across(b, call, 3, 0, shape[3]);
  const BoxAxis::Tap row = down.tap(index(2), "k0", "k2");
  const BoxAxis::Tap column = across.tap(index(3), "k1", "k3");
  const std::string image = read(call.of_shape("images", {boxes}), {index(0)});
  const std::string terms =
      text("{} * {} * {} for k0 < {}, k1 < {}, k2 < 2, k3 < 2", row.weight, column.weight,
           read(x, {image, index(1), row.position, column.position}), down.count(), across.count());
  const std::string count =
      text("{}({} * {})", arithmetic_type(call.dtype()), down.count(), across.count());
  return {b.define(call.dtype(), shape,
                   call.word("mode") == "avg" ? "sum({}) / max({}, 1)" : "max({}) if {} > 0 else 0",
                   terms, count)};
}

constexpr Operator kRegionOperators[] = {
    {"RoiAlign", 10, "x:F boxes:F images:I",
     "coordinate_transformation_mode=half_pixel|output_half_pixel@16.. mode=avg|max "
     "output_height=1 output_width=1 sampling_ratio=0 spatial_scale=1",
     roi_align, "", "y", "A bin has at most 4,096 samples along each axis."},
};

}  // namespace

Operators region_operators() { return kRegionOperators; }

}  // namespace tw::onnx
