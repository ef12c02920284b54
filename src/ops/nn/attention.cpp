// Scaled dot-product attention: its checks, the calls of its kernels, and its gradient rule.
#include "kiln/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/checks.h"
#include "ops/gradients/backward.h"
#include "ops/kernel_operands.h"
#include "ops/nn/attention_reference.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// The operands have not been broadcast. An absent one has no value.
using AttentionOperands = std::array<AnyTensor, attention_operand_count>;

Shape leading_axes_of(const AnyTensor& x) {
  Shape leading;
  for (int axis = 0; axis < x.rank() - 2; ++axis) leading.push_back(x.shape()[axis]);
  return leading;
}

/// The operands while a kernel reads them.
struct AttentionInputs {
  explicit AttentionInputs(const AttentionOperands& operands)
      : queries(operands[0]), keys(operands[1]), values(operands[2]), mask(operands[3]), sinks(operands[4]) {}

  AttentionArrays arrays() const {
    return {queries.array(), keys.array(), values.array(), mask.array(), sinks.array()};
  }

  KernelInput queries;
  KernelInput keys;
  KernelInput values;
  KernelInput mask;
  KernelInput sinks;
};

/// Whether `x` is Q8_0, and each of its rows is a run of whole blocks.
bool has_rows_of_q8_0(const AnyTensor& x) {
  const View& view = view_of(x);
  if (view.dtype != DType::qfloat || view.quantization->scheme != Scheme::q8_0()) return false;
  const std::int64_t block = view.quantization->format.block_values;
  for (int axis = 0; axis < x.rank() - 1; ++axis) {
    if (view.layout.strides[axis] % block != 0) return false;
  }
  return view.layout.offset % block == 0 && x.dim(-1) % block == 0;
}

/// Converts the operand with this number to a dtype that the kernels read. They widen f16, bf16 and Q8_0 as they go, so
/// a key-value cache in those is not copied.
AnyTensor readable_by_attention(std::size_t operand, const AnyTensor& x, DType dtype) {
  if (!x.has_value() || x.kind() == Bool) return x;
  const bool has_rows = x.rank() > 0 && x.dim(-1) > 1 && x.strides().back() == 1;
  if (dtype != DType::f32 || !has_rows) return in_dtype(x, dtype);
  return is_half(x.dtype()) || ((operand == 1 || operand == 2) && has_rows_of_q8_0(x)) ? x : in_dtype(x, dtype);
}

void attention_backward_by_kernel(const JointBackward& step, const AttentionSettings& settings,
                                  const AttentionOperands& operands, const AnyTensor& statistics) {
  AttentionOperands out;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (!step.wants(i)) continue;
    const AnyTensor& x = operands[i];
    const Shape shape = i == 3 ? matrices_of(settings.heads, x.rank() < 2 ? 1 : x.dim(-2), x.rank() < 1 ? 1 : x.dim(-1))
                               : settings.broadcast_shape(i, x.shape());
    out[i] = fusion::allocated(shape, settings.dtype, x.device());
  }
  AttentionGradients to = {
      first_element(out[0]), first_element(out[1]), first_element(out[2]), {}, first_element(out[4])};
  if (out[3].has_value()) to.mask = fusion::array_of(out[3]);
  const AttentionInputs in(operands);
  const KernelInput result(step.result);
  const KernelInput gradient(step.gradient);
  launch_on("attention gradient", {&gradient, &in.queries, &in.keys, &in.values, &in.mask, &in.sinks})
      .attention_backward(settings, in.arrays(), result.array(), first_element(statistics), gradient.array(), to);
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (step.wants(i)) step.give(i, out[i]);
  }
}

AnyTensor attention_by_kernel(const AttentionSettings& settings, const Shape& shape, AttentionOperands operands) {
  std::array<const AnyTensor*, attention_operand_count> inputs = {};
  bool tracked = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    operands[i] = readable_by_attention(i, operands[i], settings.dtype);
    if (operands[i].has_value()) inputs[i] = &operands[i];
    tracked = tracked || is_tracked(inputs[i]);
  }
  const AttentionInputs in(operands);
  const Device device = operands[0].device();
  AnyTensor result = fusion::allocated(shape, settings.dtype, device);
  const AnyTensor statistics =
      tracked ? fusion::allocated(matrices_of(settings.heads, settings.queries, 2), settings.dtype, device)
              : AnyTensor();
  launch_on("attention", {&in.queries, &in.keys, &in.values, &in.mask, &in.sinks})
      .attention(settings, in.arrays(), first_element(statistics), first_element(result));
  if (!tracked) return result;

  AttentionOperands kept;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (operands[i].has_value()) kept[i] = saved(operands[i]);
  }
  return record_jointly(
      std::move(result), inputs, Keeps::result, [settings, kept, statistics](const JointBackward& step) {
        if (!recording_enabled()) return attention_backward_by_kernel(step, settings, kept, statistics);
        differentiate_reference(
            step, kept, [&](std::span<const AnyTensor> aliases) { return attention_reference(settings, aliases); });
      });
}

/// Checks the shapes, and returns the leading axes of the result and those of the keys and values.
std::pair<Shape, Shape> attention_heads(const AnyTensor& queries, const AnyTensor& keys, const AnyTensor& values) {
  const auto refuse = [&](const char* rule) {
    fail<ShapeError>("attention: queries {}, keys {} and values {}: {}", queries.shape(), keys.shape(), values.shape(),
                     rule);
  };
  if (queries.rank() < 2 || keys.rank() < 2 || values.rank() < 2) refuse("each must be [..., length, size]");
  if (queries.dim(-1) != keys.dim(-1)) refuse("queries and keys must have the same size");
  if (keys.dim(-2) != values.dim(-2)) refuse("keys and values must have the same length");

  std::optional<Shape> leading = broadcast_shapes(leading_axes_of(keys), leading_axes_of(values));
  if (!leading) refuse("the leading axes of keys and values do not broadcast");
  const std::int64_t heads = queries.rank() > 2 ? queries.dim(-3) : 1;
  const std::int64_t key_heads = leading->empty() ? 1 : leading->back();
  if (heads != 1 && heads != key_heads && !leading->empty()) {
    if (key_heads == 0 || heads % key_heads != 0) refuse("the number of key heads must divide that of query heads");
    leading->back() = heads;
  }
  leading = broadcast_shapes(leading_axes_of(queries), *leading);
  if (!leading) refuse("the batch axes do not broadcast");
  Shape of_keys = *leading;
  if (!of_keys.empty()) of_keys.back() = key_heads;
  return {*leading, of_keys};
}

void check_attention_numbers(const AttentionOptions& options, DType dtype) {
  if (options.scale && !std::isfinite(*options.scale)) {
    fail<ValueError>("attention: the scale is {}: it must be finite", *options.scale);
  }
  if (options.window && *options.window < 1) {
    fail<ValueError>("attention: the window is {}: it must be at least 1", *options.window);
  }
  // Within these bounds, both the cap and its reciprocal are normal numbers.
  const double least = dtype == DType::f64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  if (options.soft_cap && !(*options.soft_cap >= least && *options.soft_cap <= 1 / least)) {
    fail<ValueError>("attention: the soft cap is {}: it must be positive, and within the range of {}",
                     *options.soft_cap, dtype);
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail<ValueError>("attention: the dropout is {}: it must be a probability from 0 to 1", options.dropout);
  }
}

void check_mask_and_sinks(const AttentionOptions& options, const AttentionSettings& settings) {
  if (const AnyTensor& mask = options.mask; mask.has_value()) {
    if (mask.kind() != Bool && mask.kind() != Float)
      fail<TypeError>("attention: the mask is of {}: it must be Bool or Float", mask.dtype());
    if (broadcast_shapes(mask.shape(), settings.scores()) != settings.scores()) {
      fail<ShapeError>("attention: the mask {} does not broadcast to the scores {}", mask.shape(), settings.scores());
    }
  }
  if (const AnyTensor& sinks = options.sinks; sinks.has_value()) {
    if (sinks.kind() != Float) fail<TypeError>("attention: the sinks are of {}: they must be Float", sinks.dtype());
    if (broadcast_shapes(sinks.shape(), settings.heads) != settings.heads) {
      fail<ShapeError>("attention: the sinks {} do not broadcast to the heads {}", sinks.shape(), settings.heads);
    }
  }
}

/// Reserves the part of the generator's stream that decides which weights are dropped.
AttentionDropout draw_dropout(const AttentionOptions& options, const AttentionSettings& settings) {
  Generator& generator = options.generator != nullptr ? *options.generator : default_generator();
  const std::int64_t blocks = count_of(settings.heads) * settings.queries * AttentionDropout::blocks_for(settings.keys);
  return {.start = generator.advance(static_cast<std::uint64_t>(blocks)),
          .threshold = std::round(options.dropout * 0x1p24) * 0x1p-24,
          .scale = options.dropout < 1 ? 1 / (1 - options.dropout) : 0};
}

}  // namespace

AnyTensor attention(const AnyTensor& queries, const AnyTensor& keys, const AnyTensor& values,
                    const AttentionOptions& options) {
  const DefaultFloatingPointMode mode;
  const auto [heads, key_heads] = attention_heads(queries, keys, values);
  const DType dtype =
      promoted_dtype("attention", promoted_dtype("attention", queries.dtype(), keys.dtype()), values.dtype());
  check_attention_numbers(options, arithmetic_dtype(dtype));
  const bool window_hides = options.window && *options.window < std::max(queries.dim(-2), keys.dim(-2));
  AttentionSettings settings = {.heads = heads,
                                .key_heads = key_heads,
                                .queries = queries.dim(-2),
                                .keys = keys.dim(-2),
                                .dtype = arithmetic_dtype(dtype),
                                .precision = dtype == DType::bf16 ? Precision::bf16 : current_context.precision,
                                .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(queries.dim(-1)))),
                                .causal = options.causal,
                                .window = window_hides ? options.window : std::nullopt,
                                .soft_cap = options.soft_cap,
                                .dropout = {}};
  AttentionOperands operands = {queries, keys, values, options.mask};
  const Shape shape = matrices_of(heads, settings.queries, values.dim(-1));
  bool empty = checked_count("attention", shape) == 0;
  for (std::size_t i = 0; i < 3; ++i) {
    empty = checked_count("attention", settings.broadcast_shape(i, operands[i].shape())) == 0 || empty;
  }
  empty = checked_count("attention", settings.scores()) == 0 || empty;
  check_mask_and_sinks(options, settings);
  if (options.sinks.has_value()) operands[4] = options.sinks.reshape(matrices_of(options.sinks.shape(), 1, 1));
  if (options.dropout > 0 && count_of(settings.scores()) > 0) settings.dropout = draw_dropout(options, settings);
  return in_dtype(!empty && has_kernel(queries.device(), settings) ? attention_by_kernel(settings, shape, operands)
                                                                   : attention_reference(settings, operands),
                  dtype);
}

}  // namespace kiln::detail
