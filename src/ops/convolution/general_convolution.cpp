// The three directions of a convolution: by the back end's kernels, or as matrix products with the windows written out.
#include <algorithm>
#include <cmath>
#include <limits>

#include "autodiff/graph.h"
#include "backend/fast_kernels.h"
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

using Part = ConvolutionForm::Part;

/// The two parts that `wanted` is computed from, in the order in which the kernels take them.
std::array<Part, 2> given_parts(Part wanted) {
  if (wanted == Part::weight) return {Part::input, Part::output};
  return {wanted == Part::input ? Part::output : Part::input, Part::weight};
}

class ConvolutionCall final : public ProductKernel {
 public:
  ConvolutionCall(const ConvolutionKernels& kernels, const Convolution& convolution, Part wanted)
      : kernels_(kernels), convolution_(convolution), wanted_(wanted) {}

  const char* name() const override {
    if (wanted_ == Part::output) return "convolution";
    return wanted_ == Part::input ? "transposed convolution" : "convolution weight gradient";
  }

  void run(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) const override {
    const auto first = [](const Array& x) { return x.memory + x.layout.offset * element_size(x.dtype); };
    if (wanted_ == Part::output) {
      kernels_.output(convolution_, first(a), first(b), epilogue, out);
    } else if (wanted_ == Part::input) {
      kernels_.input(convolution_, first(a), first(b), epilogue, out);
    } else {
      kernels_.weight(convolution_, first(a), first(b), epilogue, out);
    }
  }

 private:
  const ConvolutionKernels& kernels_;
  Convolution convolution_;
  Part wanted_;
};

/// The input within its padding, and its windows as a view of that.
struct PaddedInput {
  explicit PaddedInput(const Convolution& convolution)
      : shape{convolution.batch, convolution.groups * convolution.input_channels} {
    const auto& axes = convolution.geometry.axes;
    Shape unpadded = shape;
    for (const WindowAxis& axis : axes) {
      shape.push_back(axis.padding + std::max(axis.inputs, axis.source(axis.outputs - 1, axis.taps - 1) + 1));
      unpadded.push_back(axis.inputs);
    }
    checked_count("convolution", shape);
    const Layout whole = row_major(shape);
    inside = {unpadded, whole.strides};
    windows = permuted(whole, {0, 1});
    for (int i = 0; i < max_window_axes; ++i) {
      inside.offset += axes[i].padding * whole.strides[2 + i];
      windows.add_axis(axes[i].taps, axes[i].dilation * whole.strides[2 + i]);
    }
    for (int i = 0; i < max_window_axes; ++i) windows.add_axis(axes[i].outputs, axes[i].stride * whole.strides[2 + i]);
  }

  Shape shape;
  Layout inside;
  /// [batch, channels, taps..., outputs...]
  Layout windows;
};

/// `a` and `b` are the `given_parts`.
AnyTensor by_matrix_products(const Convolution& convolution, Part wanted, const AnyTensor& a, const AnyTensor& b) {
  const PaddedInput padded(convolution);
  const std::int64_t groups = convolution.groups;
  // For each group, one matrix with a row for each window of each image.
  const Shape by_image = {convolution.batch, groups, -1, convolution.geometry.outputs()};
  const Shape by_group = {groups, convolution.batch, convolution.geometry.outputs(), -1};
  const auto as_rows = [&](const AnyTensor& x) { return x.reshape(by_image).permute({1, 0, 3, 2}).flatten(1, 2); };
  const auto from_rows = [&](const AnyTensor& rows) { return rows.reshape(by_group).permute({1, 0, 3, 2}); };
  const auto windows = [&] {
    const AnyTensor input = spread(a.reshape(padded.inside.shape), padded.shape, padded.inside);
    return as_rows(with_layout(input, padded.windows));
  };
  if (wanted == Part::weight) return matmul(as_rows(b).transpose(), windows());

  const AnyTensor weight = b.reshape({groups, convolution.output_channels, -1});
  if (wanted == Part::output) return from_rows(matmul(windows(), weight.transpose())).clone();
  const AnyTensor shares = from_rows(matmul(as_rows(a), weight)).reshape(padded.windows.shape);
  return with_layout(spread(shares, padded.shape, padded.windows), padded.inside).clone();
}

/// The reference. Matrix products make NaN of zero times an infinity, so if there is a NaN the finite terms are summed
/// on their own, and the others are counted.
AnyTensor composed_convolution(const Convolution& convolution, Part wanted, const AnyTensor& a, const AnyTensor& b) {
  const NoGrad untracked;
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

AnyTensor untracked_part(const ConvolutionForm& form, Part wanted, const std::array<AnyTensor, 3>& parts) {
  const auto [first, second] = given_parts(wanted);
  const Shape& shape = form.shapes[wanted];
  const Device device = parts[first].device();
  check_same_device("convolution", device, parts[second].device());
  if (parts[first].size() == 0 || parts[second].size() == 0 || count_of(shape) == 0) {
    return fusion::converted(0, shape, form.convolution.dtype, device);
  }
  const ConvolutionKernels* kernels = fast_kernels(device).convolution;
  const AnyTensor factor = in_row_major(parts[second]);
  if (kernels == nullptr || (wanted == Part::input && !kernels->suits_input(form.convolution))) {
    return composed_convolution(form.convolution, wanted, parts[first], factor).reshape(shape);
  }
  return fusion::product(make_ref<ConvolutionCall>(*kernels, form.convolution, wanted), in_row_major(parts[first]),
                         factor, shape);
}

}  // namespace

AnyTensor ConvolutionForm::solve(Part wanted, const std::array<AnyTensor, 3>& parts) const {
  AnyTensor result = untracked_part(*this, wanted, parts);
  const std::array<Part, 2> given = given_parts(wanted);
  if (!is_tracked(parts[given[0]]) && !is_tracked(parts[given[1]])) return result;

  std::array<AnyTensor, 3> kept;
  for (int i = 0; i < 2; ++i) {
    if (is_tracked(parts[given[1 - i]])) kept[given[i]] = saved(parts[given[i]]);
  }
  return record(std::move(result), {&parts[given[0]], &parts[given[1]]}, Keeps::captures,
                [form = *this, wanted, given, kept](const Backward& step) {
                  std::array<AnyTensor, 3> known = kept;
                  known[wanted] = step.gradient;
                  return form.solve(given[step.input], known);
                });
}

}  // namespace kiln::detail
