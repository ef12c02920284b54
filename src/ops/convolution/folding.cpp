// im2col and col2im, as copies and sums of strided views. Each is the other's gradient.
#include "kiln/folding.h"

#include <algorithm>
#include <utility>

#include "autodiff/graph.h"
#include "backend/rounding.h"
#include "core/function_ref.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/convolution/geometry.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

struct IndexRun {
  friend bool operator==(const IndexRun&, const IndexRun&) = default;

  std::int64_t first;
  std::int64_t count;
};

/// Some taps of some windows along one axis. None of them is padding, and no two are the same pixel.
struct WindowPiece {
  IndexRun taps;
  IndexRun windows;
};

/// Covers all that is not padding with pieces, each of which has every window that it can have.
PoolVector<WindowPiece> pieces_by_taps(const ConvolutionAxis& axis) {
  const std::int64_t most_taps = axis.outputs == 1 ? axis.taps : ceil_div(axis.stride, axis.dilation);
  PoolVector<WindowPiece> pieces;
  for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
    const auto windows_before = [&](std::int64_t pixel) {
      return std::min(ceil_div(std::max<std::int64_t>(pixel - axis.source(0, tap), 0), axis.stride), axis.outputs);
    };
    const IndexRun windows = {windows_before(0), windows_before(axis.inputs) - windows_before(0)};
    if (windows.count == 0) continue;
    if (!pieces.empty() && pieces.back().windows == windows && pieces.back().taps.count < most_taps) {
      ++pieces.back().taps.count;
    } else {
      pieces.push_back({{tap, 1}, windows});
    }
  }
  return pieces;
}

/// Taps and windows play the same part in the index of a pixel, so a few long windows are cut the other way.
PoolVector<WindowPiece> pieces_of(const ConvolutionAxis& axis) {
  if (ceil_div(axis.taps * axis.dilation, axis.stride) <= axis.outputs) return pieces_by_taps(axis);
  PoolVector<WindowPiece> pieces =
      pieces_by_taps({axis.inputs, axis.taps, axis.outputs, axis.dilation, axis.stride, axis.padding});
  for (WindowPiece& piece : pieces) std::swap(piece.taps, piece.windows);
  return pieces;
}

/// Windows on images of [planes, height, width], whose columns are [planes, taps down, taps across, windows down,
/// windows across].
struct Folding {
  Shape image_shape() const { return {planes, down.inputs, across.inputs}; }
  Shape column_shape() const { return {planes, down.taps, across.taps, down.outputs, across.outputs}; }

  /// Calls `visit` with untracked views of each piece, in the images and in the columns.
  void for_each_piece(const AnyTensor& images, const AnyTensor& columns,
                      FunctionRef<void(const AnyTensor& pixels, const AnyTensor& entries)> visit) const {
    if (images.size() == 0 || columns.size() == 0) return;
    const Layout& image = view_of(images).layout;
    const Layout& column = view_of(columns).layout;
    const auto add_axes = [&](Layout& pixels, Layout& entries, int which, const WindowPiece& piece) {
      const ConvolutionAxis& axis = which == 0 ? down : across;
      const auto add = [&](const IndexRun& run, std::int64_t pixel_step, std::int64_t entry_stride) {
        pixels.add_axis(run.count, run.count > 1 ? pixel_step * image.strides[1 + which] : 0);
        entries.add_axis(run.count, entry_stride);
        entries.offset += run.first * entry_stride;
      };
      // The axes are in the order of the columns' memory.
      const bool taps_come_first = column.strides[1 + which] > column.strides[3 + which];
      if (taps_come_first) add(piece.taps, axis.dilation, column.strides[1 + which]);
      add(piece.windows, axis.stride, column.strides[3 + which]);
      if (!taps_come_first) add(piece.taps, axis.dilation, column.strides[1 + which]);
      pixels.offset += axis.source(piece.windows.first, piece.taps.first) * image.strides[1 + which];
    };
    const PoolVector<WindowPiece> pieces_across = pieces_of(across);
    for (const WindowPiece& piece_down : pieces_of(down)) {
      for (const WindowPiece& piece_across : pieces_across) {
        Layout pixels = permuted(image, {0});
        Layout entries = permuted(column, {0});
        add_axes(pixels, entries, 0, piece_down);
        add_axes(pixels, entries, 1, piece_across);
        visit(with_layout(images, pixels), with_layout(columns, entries));
      }
    }
  }

  AnyTensor unfolded(const AnyTensor& images) const {
    AnyTensor result = fusion::converted(false, column_shape(), images.dtype(), images.device());
    for_each_piece(images, result,
                   [](const AnyTensor& pixels, const AnyTensor& entries) { fusion::write(entries, pixels); });
    if (!is_tracked(images)) return result;
    return record(
        std::move(result), {&images}, Keeps::captures, [*this](const Backward& step) { return folded(step.gradient); },
        Takes::unrounded);
  }

  /// The sums of f16 and bf16 are f32.
  AnyTensor folded(const AnyTensor& columns) const {
    AnyTensor result = fusion::converted(0, image_shape(), arithmetic_dtype(columns.dtype()), columns.device());
    for_each_piece(result, columns,
                   [](const AnyTensor& pixels, const AnyTensor& entries) { fusion::write(pixels, pixels + entries); });
    if (!is_tracked(columns)) return result;
    return record(std::move(result), {&columns}, Keeps::captures,
                  [*this](const Backward& step) { return unfolded(step.gradient); });
  }

  std::int64_t planes;
  ConvolutionAxis down;
  ConvolutionAxis across;
};

/// The windows on images of `shape`.
Folding fitted_folding(const char* operation, const Shape& shape, const Spatial<2>& kernel,
                       const FoldOptions& options) {
  checked_count(operation, shape);
  const ConvolutionGeometry geometry = fitted_geometry(operation, shape, kernel.values(), options.stride.values(),
                                                       options.padding.values(), options.dilation.values(), false);
  const Folding folding = {(shape.rank() == 4 ? shape[0] : 1) * shape[-3], geometry.axes[1], geometry.axes[2]};
  checked_count(operation, folding.column_shape());
  return folding;
}

}  // namespace

AnyTensor unfold(const AnyTensor& x, const Spatial<2>& kernel, const FoldOptions& options) {
  const Folding folding = fitted_folding("unfold", x.shape(), kernel, options);
  Shape shape = x.rank() == 4 ? Shape{x.dim(0)} : Shape{};
  shape.push_back(checked_count("unfold", {x.dim(-3), kernel[0], kernel[1]}));
  shape.push_back(folding.down.outputs * folding.across.outputs);
  return folding.unfolded(plain(x).reshape(folding.image_shape())).reshape(shape);
}

AnyTensor fold(const AnyTensor& columns, const Spatial<2>& size, const Spatial<2>& kernel, const FoldOptions& options) {
  check_spatial_setting("fold", "size", size.values(), 0);
  check_spatial_setting("fold", "kernel", kernel.values(), 1);
  const std::int64_t taps = kernel[0] * kernel[1];
  if (columns.dim(-2) % taps != 0) {
    fail<ShapeError>("fold: columns {} for a kernel of {}: their length, {}, must be a multiple of {}", columns.shape(),
                     kernel.values(), columns.dim(-2), taps);
  }
  Shape shape = columns.rank() == 3 ? Shape{columns.dim(0)} : Shape{};
  for (const std::int64_t each : {columns.dim(-2) / taps, size[0], size[1]}) shape.push_back(each);
  const Folding folding = fitted_folding("fold", shape, kernel, options);
  if (columns.dim(-1) != folding.down.outputs * folding.across.outputs) {
    fail<ShapeError>("fold: columns {} for the size {}: there are {}, but these settings give {} by {} windows",
                     columns.shape(), size.values(), columns.dim(-1), folding.down.outputs, folding.across.outputs);
  }
  const AnyTensor sums = folding.folded(plain(columns).reshape(folding.column_shape()));
  return in_dtype(sums, plain_dtype(columns.dtype())).reshape(shape);
}

AnyTensor overlap_add(const AnyTensor& windows, std::int64_t axis, std::int64_t step) {
  Shape shape;
  for (int i = 0; i + 1 < windows.rank(); ++i) shape.push_back(windows.dim(i));
  const int along = checked_axis("overlap_add", axis, windows.shape(), shape.rank());
  if (step < 1) fail<ValueError>("overlap_add: the step is {}, but must be at least 1", step);
  const ReductionDims dims = dims_along(shape, along);
  const std::int64_t size = windows.dim(-1);
  checked_count("overlap_add", {dims.length, std::max(step, size), 2});
  shape[along] = dims.length == 0 ? 0 : (dims.length - 1) * step + size;
  checked_count("overlap_add", shape);
  // The axes after `axis` are the width of an image, along which a window is one pixel.
  const Folding folding = {dims.outer, {shape[along], dims.length, size, step}, {dims.inner, dims.inner}};
  const AnyTensor columns = plain(windows).reshape({dims.outer, 1, dims.length, dims.inner, size}).movedim(4, 1);
  return in_dtype(folding.folded(columns), plain_dtype(windows.dtype())).reshape(shape);
}

}  // namespace kiln::detail
