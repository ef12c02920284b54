// Runs a convolution or one of its gradients by the device's kernel, or else as matrix products after im2col.
#include "ops/convolution/general_convolution.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autodiff/graph.h"
#include "core/context.h"
#include "fusion/fusion.h"
#include "fusion/product.h"
#include "kiln/autodiff.h"
#include "kiln/products.h"
#include "ops/convolution/geometry.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

using Part = Convolution::Part;

/// The two parts that `wanted` is computed from, in the order in which the kernels take them.
std::array<Part, 2> given_parts(Part wanted) {
  if (wanted == Part::weight) return {Part::input, Part::output};
  return {wanted == Part::input ? Part::output : Part::input, Part::weight};
}

class ConvolutionKernel final : public ProductKernel {
 public:
  ConvolutionKernel(const Convolution& problem, Part wanted) : problem_(problem), wanted_(wanted) {}

  void run(Backend& backend, const Array& a, const Array& b, const BoundProgram* epilogue,
           const Array& out) const override {
    if (wanted_ == Part::output) {
      backend.convolution(problem_, a, b, epilogue, out);
    } else if (wanted_ == Part::input) {
      backend.convolution_backward_input(problem_, a, b, epilogue, out);
    } else {
      backend.convolution_backward_weight(problem_, a, b, epilogue, out);
    }
  }

 private:
  Convolution problem_;
  Part wanted_;
};

/// The shape of the padded input, and two views of it: the input itself, and its im2col columns.
struct PaddedInput {
  explicit PaddedInput(const Convolution& convolution)
      : shape{convolution.batch, convolution.groups * convolution.input_channels} {
    const auto& axes = convolution.geometry.axes;
    Shape unpadded = shape;
    for (const ConvolutionAxis& axis : axes) {
      shape.push_back(axis.padding + std::max(axis.inputs, axis.source(axis.outputs - 1, axis.taps - 1) + 1));
      unpadded.push_back(axis.inputs);
    }
    checked_count("convolution", shape);
    const Layout whole = row_major(shape);
    inside = {unpadded, whole.strides};
    columns = permuted(whole, {0, 1});
    for (int i = 0; i < max_spatial_axes; ++i) {
      inside.offset += axes[i].padding * whole.strides[2 + i];
      columns.add_axis(axes[i].taps, axes[i].dilation * whole.strides[2 + i]);
    }
    for (int i = 0; i < max_spatial_axes; ++i) columns.add_axis(axes[i].outputs, axes[i].stride * whole.strides[2 + i]);
  }

  Shape shape;
  Layout inside;
  /// [batch, channels, taps..., outputs...]
  Layout columns;
};

/// `a` and `b` are the `given_parts`.
AnyTensor by_matrix_products(const Convolution& convolution, Part wanted, const AnyTensor& a, const AnyTensor& b) {
  const PaddedInput padded(convolution);
  const std::int64_t groups = convolution.groups;
  // For each group, one matrix with a row for each output position of each image.
  const Shape by_image = {convolution.batch, groups, -1, convolution.geometry.outputs()};
  const Shape by_group = {groups, convolution.batch, convolution.geometry.outputs(), -1};
  const auto as_rows = [&](const AnyTensor& x) { return x.reshape(by_image).permute({1, 0, 3, 2}).flatten(1, 2); };
  const auto from_rows = [&](const AnyTensor& rows) { return rows.reshape(by_group).permute({1, 0, 3, 2}); };
  const auto im2col = [&] {
    const AnyTensor input = spread(a.reshape(padded.inside.shape), padded.shape, padded.inside);
    return as_rows(with_layout(input, padded.columns));
  };
  if (wanted == Part::weight) return matmul(as_rows(b).transpose(), im2col());

  const AnyTensor weight = b.reshape({groups, convolution.output_channels, -1});
  if (wanted == Part::output) return from_rows(matmul(im2col(), weight.transpose())).clone();
  const AnyTensor shares = from_rows(matmul(as_rows(a), weight)).reshape(padded.columns.shape);
  return with_layout(spread(shares, padded.shape, padded.columns), padded.inside).clone();
}

/// Matrix products make NaN of zero times an infinity, which a convolution must not. So if the result has a NaN, the
/// finite terms are summed on their own, and the signs of the others are counted.
AnyTensor convolution_reference(const Convolution& convolution, Part wanted, const AnyTensor& a, const AnyTensor& b) {
  const NoGrad untracked;
  const ContextScope precision(current_context.precision, convolution.precision);
  const auto sums = [&](const AnyTensor& x, const AnyTensor& y) {
    return by_matrix_products(convolution, wanted, x, y);
  };
  AnyTensor result = sums(a, b).eval();
  if (!std::isnan(reduce_all(ReduceOp::sum, result).item<double>())) return result;

  const auto finite = [](const AnyTensor& x) { return where(is_finite(x), x, 0); };
  const auto marks = [&](const AnyTensor& condition) { return condition.to(convolution.dtype); };
  const auto direction = [&](const AnyTensor& x) { return marks(x > 0) - marks(x < 0); };
  const auto unbounded = [](const AnyTensor& x) { return where(is_finite(x), 0, x); };
  const AnyTensor count = sums(marks(unbounded(a) != 0), marks(b != 0)) + sums(marks(a != 0), marks(unbounded(b) != 0));
  const AnyTensor balance = sums(direction(unbounded(a)), direction(b)) + sums(direction(a), direction(unbounded(b)));
  // Infinities that all have one sign give that infinity. Anything else gives zero times infinity.
  const AnyTensor others = where(abs(balance) == count, balance, 0) * std::numeric_limits<double>::infinity();
  return where(count == 0, sums(finite(a), finite(b)), others);
}

AnyTensor untracked_part(const GeneralConvolution& general, Part wanted, const std::array<AnyTensor, 3>& parts) {
  const auto [first, second] = given_parts(wanted);
  const Shape& shape = general.shapes[wanted];
  const Device device = parts[first].device();
  check_same_device("convolution", device, parts[second].device());
  if (parts[first].size() == 0 || parts[second].size() == 0 || count_of(shape) == 0) {
    return fusion::converted(0, shape, general.convolution.dtype, device);
  }
  const AnyTensor factor = in_row_major(parts[second]);
  if (!has_kernel(device, general.convolution, wanted)) {
    return convolution_reference(general.convolution, wanted, parts[first], factor).reshape(shape);
  }
  Convolution problem = general.convolution;
  problem.channels_last = has_channels_last(parts[first], general.axes);
  problem.channels_last = problem.channels_last && has_kernel(device, problem, wanted);
  return fusion::product(make_ref<ConvolutionKernel>(problem, wanted),
                         problem.channels_last ? fusion::stable_view(parts[first]) : in_row_major(parts[first]), factor,
                         shape);
}

}  // namespace

AnyTensor GeneralConvolution::compute(Part wanted, const std::array<AnyTensor, 3>& parts) const {
  AnyTensor result = untracked_part(*this, wanted, parts);
  const std::array<Part, 2> given = given_parts(wanted);
  if (!is_tracked(parts[given[0]]) && !is_tracked(parts[given[1]])) return result;

  std::array<AnyTensor, 3> kept;
  for (int i = 0; i < 2; ++i) {
    if (is_tracked(parts[given[1 - i]])) kept[given[i]] = saved(parts[given[i]]);
  }
  return record(std::move(result), {&parts[given[0]], &parts[given[1]]}, Keeps::captures,
                [general = *this, wanted, given, kept](const Backward& step) {
                  std::array<AnyTensor, 3> known = kept;
                  known[wanted] = step.gradient;
                  return general.compute(given[step.input], known);
                });
}

}  // namespace kiln::detail
