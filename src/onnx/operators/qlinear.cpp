// ONNX Runtime's operators that dequantize their inputs, compute in floats and quantize the result.
#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/joining.h"
#include "kiln/softmax.h"
#include "onnx/operators/codes.h"
#include "onnx/operators/families.h"
#include "onnx/operators/table.h"
#include "onnx/operators/windows.h"

namespace kiln::onnx {
namespace {

AnyTensor qlinear_scale(const Call& c, std::size_t index) {
  return c.has(index) ? single_parameter(c, index) : c[index];
}

/// The values of the input at `first`, which its scale and its zero point follow.
AnyTensor qlinear_input(const Call& c, std::size_t first) {
  return values_of_codes(c[first], qlinear_scale(c, first + 1), single_parameter(c, first + 2));
}

/// Quantizes by the scale at `scale` and the zero point after it. Without that, the type is that of input `like`.
Outputs qlinear_result(const Call& c, const AnyTensor& y, std::size_t scale, std::size_t like = 0) {
  return rounded_codes(c, y / qlinear_scale(c, scale), single_parameter(c, scale + 1),
                       code_type_among(c, {scale + 1, like, like + 2}));
}

Outputs run_qlinear_add(const Call& c) { return qlinear_result(c, qlinear_input(c, 0) + qlinear_input(c, 3), 6); }

Outputs run_qlinear_mul(const Call& c) { return qlinear_result(c, qlinear_input(c, 0) * qlinear_input(c, 3), 6); }

Outputs run_qlinear_sigmoid(const Call& c) { return qlinear_result(c, sigmoid(qlinear_input(c, 0)), 3); }

Outputs run_qlinear_leaky_relu(const Call& c) {
  return qlinear_result(c, leaky_relu(qlinear_input(c, 0), c.attributes.number("alpha", 0.01F)), 3);
}

Outputs run_qlinear_where(const Call& c) {
  return qlinear_result(c, where(c[0], qlinear_input(c, 1), qlinear_input(c, 4)), 7, 1);
}

Outputs run_qlinear_concat(const Call& c) {
  std::vector<AnyTensor> parts;
  for (std::size_t first = 2; first < c.input_count(); first += 3) parts.push_back(qlinear_input(c, first));
  return qlinear_result(c, cat(parts, c.attributes.integer("axis")), 0, 2);
}

Outputs run_qlinear_softmax(const Call& c) {
  const AnyTensor x = qlinear_input(c, 0);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", -1), x.rank());
  const AnyTensor rows = c.attributes.integer("opset") < 13 ? x.flatten(axis, -1) : x;
  return qlinear_result(c, softmax(rows, axis).reshape(x.shape()), 3);
}

Outputs qlinear_pooled(const Call& c, std::string_view pooling) {
  const bool is_channels_last = c.attributes.flag("channels_last");
  const AnyTensor x = qlinear_input(c, 0);
  const Value images = is_channels_last ? x.movedim(-1, 1) : x;
  const Value* const inputs[] = {&images};
  const AnyTensor y = find_operator(pooling, 11)->run(c.with_inputs(inputs)).values[0].tensor;
  return qlinear_result(c, is_channels_last ? y.movedim(1, -1) : y, 3);
}

Outputs run_qlinear_average_pool(const Call& c) { return qlinear_pooled(c, "AveragePool"); }

Outputs run_qlinear_global_average_pool(const Call& c) { return qlinear_pooled(c, "GlobalAveragePool"); }

constexpr Operator qlinear_row(std::string_view type, Outputs (*run)(const Call&), InputSet parameters,
                               std::string_view attributes = {}) {
  return {.type = type,
          .since = 1,
          .run = run,
          .attributes = attributes,
          .statistics = parameters,
          .sets_types = true,
          .refusal = refuse_many_axes};
}

constexpr Operator qlinear_table[] = {
    qlinear_row("com.microsoft.QLinearAdd", run_qlinear_add, {1, 2, 4, 5, 6, 7}),
    qlinear_row("com.microsoft.QLinearMul", run_qlinear_mul, {1, 2, 4, 5, 6, 7}),
    qlinear_row("com.microsoft.QLinearSigmoid", run_qlinear_sigmoid, {1, 2, 3, 4}),
    qlinear_row("com.microsoft.QLinearLeakyRelu", run_qlinear_leaky_relu, {1, 2, 3, 4}, "alpha"),
    qlinear_row("com.microsoft.QLinearWhere", run_qlinear_where, {2, 3, 5, 6, 7, 8}),
    qlinear_row("com.microsoft.QLinearConcat", run_qlinear_concat,
                {0, 1, 3, 4, 6, 7, 9, 10, 12, 13, 15, 16, 18, 19, 21, 22, 24, 25, 27, 28, 30, 31}, "axis"),
    qlinear_row("com.microsoft.QLinearSoftmax", run_qlinear_softmax, {1, 2, 3, 4}, "axis opset"),
    qlinear_row("com.microsoft.QLinearGlobalAveragePool", run_qlinear_global_average_pool, {1, 2, 3, 4},
                "channels_last"),
    qlinear_row("com.microsoft.QLinearAveragePool", run_qlinear_average_pool, {1, 2, 3, 4},
                "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
};

}  // namespace

Family qlinear_operators() { return qlinear_table; }

}  // namespace kiln::onnx
