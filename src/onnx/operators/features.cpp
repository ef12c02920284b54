// The operators of ai.onnx.ml that are arithmetic on the features of a sample, which run along the last axis.
#include <cmath>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/indexing.h"
#include "kiln/native.h"
#include "kiln/products.h"
#include "kiln/reduction.h"
#include "kiln/statistics.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

template <class T>
AnyTensor listed_attribute(const Call& c, std::span<const T> values) {
  const AnyTensor list = detail::uninitialized({values.size()}, dtype_of<T>);
  std::ranges::copy(values, list.buffer<T>().begin());
  return list.to(c.device());
}

/// An attribute that has one value for all features, or one for each.
template <class T>
AnyTensor per_feature(const Call& c, std::string_view name, std::span<const T> values) {
  if (values.size() == 1) return listed_attribute(c, values).squeeze(0);
  if (std::ssize(values) != c[0].dim(-1))
    fail<ShapeError>("{} has {} values, for an input of {}", name, values.size(), c[0].shape());
  return listed_attribute(c, values);
}

AnyTensor float_features(const Call& c) { return c[0].kind() == Float ? c[0] : c[0].to(DType::f32); }

Outputs run_scaler(const Call& c) {
  const auto listed = [&](std::string_view name) { return per_feature(c, name, c.attributes.numbers(name)); };
  return with_dtype((float_features(c) - listed("offset")) * listed("scale"), DType::f32);
}

/// The order of the norm, or 0 for the largest value, which is not the largest magnitude.
int normalizer_order(const Attributes& attributes) {
  return attributes.choice<int>("norm", "MAX", {{"MAX", 0}, {"L1", 1}, {"L2", 2}});
}

Outputs run_normalizer(const Call& c) {
  const AnyTensor x = float_features(c);
  const double order = normalizer_order(c.attributes);
  const AnyTensor divisor = order == 0 ? max(x, -1, keepdim) : norm(x, -1, keepdim, {.p = order});
  return with_dtype(x / where(divisor == 0, 1, divisor), DType::f32);
}

Outputs run_binarizer(const Call& c) {
  return with_dtype(c[0] > c.attributes.number("threshold", 0), result_dtype_for(c[0]));
}

Outputs run_imputer(const Call& c) {
  const AnyTensor x = c[0];
  const auto replaced = [&](const AnyTensor& is_missing, std::string_view name, auto values) {
    return where(is_missing, with_dtype(per_feature(c, name, values), result_dtype_for(x)), x);
  };
  if (x.kind() == Int) {
    return replaced(x == c.attributes.integer("replaced_value_int64", 0), "imputed_value_int64s",
                    c.attributes.integers("imputed_value_int64s"));
  }
  const float missing = c.attributes.number("replaced_value_float", 0);
  return replaced(std::isnan(missing) ? is_nan(x) : x == missing, "imputed_value_floats",
                  c.attributes.numbers("imputed_value_floats"));
}

/// A vector is a batch of one sample.
AnyTensor batch_of_samples(const AnyTensor& x) { return x.rank() == 1 ? x.unsqueeze(0) : x; }

Outputs run_array_feature_extractor(const Call& c) { return take(batch_of_samples(c[0]), -1, c[1].flatten()); }

Outputs run_linear_regressor(const Call& c) {
  const AnyTensor x = batch_of_samples(float_features(c));
  const std::int64_t targets = c.attributes.integer("targets", 1);
  const AnyTensor weight = listed_attribute(c, c.attributes.numbers("coefficients")).reshape({targets, x.dim(-1)});
  const AnyTensor y = matmul(x, weight.transpose());
  const std::span<const float> intercepts = c.attributes.numbers("intercepts");
  return with_dtype(intercepts.empty() ? y : y + listed_attribute(c, intercepts).reshape({targets}), DType::f32);
}

bool check_post_transform(const Attributes& attributes) {
  return attributes.choice<bool>("post_transform", "NONE", {{"NONE", true}});
}

}  // namespace

Family feature_operators() {
  static constexpr Operator rows[] = {
      {.type = "ai.onnx.ml.Scaler", .since = 1, .run = run_scaler, .attributes = "offset scale"},
      {.type = "ai.onnx.ml.Normalizer",
       .since = 1,
       .run = run_normalizer,
       .attributes = "norm",
       .refusal = refusal_by<normalizer_order>},
      {.type = "ai.onnx.ml.Binarizer", .since = 1, .run = run_binarizer, .attributes = "threshold"},
      {.type = "ai.onnx.ml.Imputer",
       .since = 1,
       .run = run_imputer,
       .attributes = "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
      {.type = "ai.onnx.ml.ArrayFeatureExtractor", .since = 1, .run = run_array_feature_extractor},
      {.type = "ai.onnx.ml.LinearRegressor",
       .since = 1,
       .run = run_linear_regressor,
       .attributes = "coefficients intercepts post_transform targets",
       .refusal = refusal_by<check_post_transform>},
  };
  return rows;
}

}  // namespace kiln::onnx
