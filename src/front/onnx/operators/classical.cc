// The numeric operators of ai.onnx.ml, as scikit-learn's pipelines and linear models use them.
#include <cmath>

#include "front/onnx/call.h"
#include "front/operators/movement.h"
#include "front/operators/products.h"
#include "front/operators/reductions.h"

namespace tw::onnx {
namespace {

constexpr DType kFloat = DType::f32;

/// The attribute, which has one number for all features or one for each.
Buffer for_features(Builder& b, const Call& call, std::string_view name) {
  const Buffer numbers = call.constant(name).tensors[0];
  b.require_stretches({numbers}, b.shape(call["x"]));
  return numbers;
}

/// [samples, features], of which a vector is one sample.
Buffer as_samples(Builder& b, const Buffer& x) {
  b.require_rank(x, 1, 2, "an input");
  return b.cast(kFloat, rank_of(x) == 1 ? b.reshape(x, {1, b.extent(x, 0)}) : x);
}

Buffers scaler(Builder& b, const Call& call) {
  const DType wide = call.dtype() == DType::f64 ? DType::f64 : kFloat;
  const Buffer y = b.map(wide, "({0}({1}) - {0}({2})) * {0}({3})", wide, call["x"],
                         for_features(b, call, "offset"), for_features(b, call, "scale"));
  return {b.cast(kFloat, y)};
}

Buffers binarizer(Builder& b, const Call& call) {
  return {b.map(call.dtype(), "{}(f64({}) > {})", call.dtype(), call["x"], call.real("threshold"))};
}

Buffers imputer(Builder& b, const Call& call) {
  const DType type = call.dtype();
  if (!is_float(type)) {
    return {b.map(type, "{0}({1}) if i64({2}) == {3} else {2}", type,
                  for_features(b, call, "imputed_value_int64s"), call["x"],
                  call.integer("replaced_value_int64"))};
  }
  const double missing = call.real("replaced_value_float");
  return {b.map(
      type,
      std::isnan(missing) ? "{0}({1}) if {2} != {2} else {2}" : "{0}({1}) if {2} == {3} else {2}",
      type, for_features(b, call, "imputed_value_floats"), call["x"],
      std::isnan(missing) ? 0 : missing)};
}

Buffers normalizer(Builder& b, const Call& call) {
  const Buffer x = b.cast(kFloat, call.of_rank("x", 1, 2));
  const std::string_view norm = call.word("norm");
  const std::string_view term = norm == "L1" ? "abs({0})" : norm == "L2" ? "{0} * {0}" : "{0}";
  Buffer size = reduce(b, kFloat, x, {norm == "MAX" ? "max" : "sum", {rank_of(x) - 1}, true, term});
  if (norm == "L2") size = b.map(kFloat, "sqrt({})", size);
  return {b.map(kFloat, "{0} if {1} == 0 else {0} / {1}", x, size)};
}

Buffers array_feature_extractor(Builder& b, const Call& call) {
  const Buffer given = call.of_rank("x", 1, 8);
  const Buffer x = rank_of(given) == 1 ? b.reshape(given, {1, b.extent(given, 0)}) : given;
  const Buffer picks = b.reshape(call["indices"], {b.count(call["indices"])});
  const size_t last = rank_of(x) - 1;
  return {view_along(b, x, last, b.extent(picks, 0), read(picks, {index(last)}))};
}

Buffers one_hot_encoder(Builder& b, const Call& call) {
  if (!call.flag("zeros")) fail("failing on an unknown category is not supported");
  const Buffer x = b.reshape(call["x"], b.shape(call["x"]) + Dims{1});
  return {b.map(kFloat, "f32(i64({}) == {})", x, call.constant("cats_int64s").tensors[0])};
}

Buffers feature_vectorizer(Builder& b, const Call& call) {
  const Dims widths = call.extents("inputdimensions");
  Buffers parts = call.inputs();
  if (widths.size() != parts.size()) fail("'inputdimensions' must hold {} values", parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const Buffer own = as_samples(b, parts[i]);
    parts[i] = pad(b, own, {{0, widths[i] - b.extent(own, 1)}}, 0);
  }
  return {concatenate(b, parts, 1)};
}

/// [samples, targets]
Buffer linear_scores(Builder& b, const Call& call) {
  const Buffer x = as_samples(b, call["x"]);
  const Buffer all = call.constant("coefficients").tensors[0];
  const Expr targets = call.has("intercepts") ? b.count(call.constant("intercepts").tensors[0])
                       : call.op().detail == "regressor"
                           ? call.extent("targets")
                           : b.divided(b.count(all), b.extent(x, 1), "the number of coefficients");
  const Expr features = b.divided(b.count(all), targets, "the number of coefficients");
  b.require(eq(b.extent(x, 1), features), "the input {} must have {} features", b.shape(x),
            features);
  const Buffer weights = transpose(b, b.reshape(all, {targets, features}), {1, 0});
  const Buffer scores = matrix_product(b, kFloat, {x}, {weights});
  return call.has("intercepts")
             ? b.map(kFloat, "{} + {}", scores, call.constant("intercepts").tensors[0])
             : scores;
}

Buffer transformed(Builder& b, const Call& call, const Buffer& scores) {
  const std::string_view how = call.word("post_transform");
  if (how == "NONE") return scores;
  // ONNX Runtime leaves a lone score as it is, against the operator's definition.
  if (b.same(b.extent(scores, 1), 1)) fail("'post_transform' of a single score is not supported");
  return how == "SOFTMAX" ? softmax(b, kFloat, scores, {1}) : b.map(kFloat, "sigmoid({})", scores);
}

Buffers linear_regressor(Builder& b, const Call& call) {
  return {transformed(b, call, linear_scores(b, call))};
}

Buffers linear_classifier(Builder& b, const Call& call) {
  const Buffer scores = linear_scores(b, call);
  const Buffer labels = call.constant("classlabels_ints").tensors[0];
  b.require(eq(b.count(labels), b.extent(scores, 1)), "it must have a score for each class");
  const Buffer best = reduce(b, DType::i64, scores, {"argmax", {1}, false});
  return {view(b, labels, b.shape(best), {read(best, {index(0)})}), transformed(b, call, scores)};
}

constexpr Operator kClassicalOperators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, "x:N indices:I", "", array_feature_extractor},
    {"ai.onnx.ml.Binarizer", 1, "x:N", "threshold=0", binarizer},
    {"ai.onnx.ml.FeatureVectorizer", 1, "inputs:N*", "inputdimensions", feature_vectorizer},
    {"ai.onnx.ml.Imputer", 1, "x:N",
     "imputed_value_floats imputed_value_int64s replaced_value_float=0 replaced_value_int64=0",
     imputer},
    {"ai.onnx.ml.LinearClassifier", 1, "x:N",
     "classlabels_ints coefficients intercepts multi_class=0 post_transform=NONE|SOFTMAX|LOGISTIC",
     linear_classifier, "", "label scores", "Export with `zipmap=False`, and integer labels."},
    {"ai.onnx.ml.LinearRegressor", 1, "x:N",
     "coefficients intercepts post_transform=NONE|SOFTMAX|LOGISTIC targets=1", linear_regressor,
     "regressor"},
    {"ai.onnx.ml.Normalizer", 1, "x:N", "norm=MAX|L1|L2", normalizer},
    {"ai.onnx.ml.OneHotEncoder", 1, "x:N", "cats_int64s zeros=1", one_hot_encoder},
    {"ai.onnx.ml.Scaler", 1, "x:N", "offset scale", scaler},
};

}  // namespace

Operators classical_operators() { return kClassicalOperators; }

}  // namespace tw::onnx
