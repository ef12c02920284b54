#include "fusion/property/tensor_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "kiln/native.h"

namespace kiln::test::model {
namespace {

std::size_t count_of(const Shape& shape) { return static_cast<std::size_t>(element_count(shape)); }

/// Calls `visit` with `start` plus the steps taken along each axis, for each position of `shape` in row-major order.
template <class Visit>
void walk(const Shape& shape, const Strides& steps, int axis, std::int64_t start, const Visit& visit) {
  if (axis == shape.rank()) return visit(start);
  for (std::int64_t i = 0; i < shape[axis]; ++i) walk(shape, steps, axis + 1, start + i * steps[axis], visit);
}

/// A view that picks elements of `x` by their row-major number.
Array picked(const Array& x, const Shape& shape, const Strides& steps, std::int64_t start = 0) {
  Array view = {x.dtype, shape, x.storage, {}};
  view.indices.reserve(count_of(shape));
  walk(shape, steps, 0, start,
       [&](std::int64_t number) { view.indices.push_back(x.indices[static_cast<std::size_t>(number)]); });
  return view;
}

bool has_strides(const Array& x) {
  const Strides numbers = strides_for(x.shape);
  const std::int64_t first = x.indices[0];
  Strides strides;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    strides.push_back(x.shape[axis] == 1 ? 0 : x.indices[static_cast<std::size_t>(numbers[axis])] - first);
  }
  bool regular = true;
  std::size_t next = 0;
  walk(x.shape, strides, 0, first, [&](std::int64_t index) { regular = regular && x.indices[next++] == index; });
  return regular;
}

/// A sum of floats, with the error bound of adding them in `depth` levels.
class Sum {
 public:
  void add(double term) {
    total_ += term;
    magnitude_ += std::abs(term);
  }

  Estimate estimate(DType dtype, double depth, double divisor = 1) const {
    const bool wide = dtype == DType::f64;
    const auto value = static_cast<double>(total_ / divisor);
    // Whether a partial sum overflows depends on the order.
    if (magnitude_ > (wide ? 0x1p1023 : 0x1p127)) return {{.real = value}, std::numeric_limits<double>::infinity()};
    const double least_normal = wide ? 0x1p-1022 : 0x1p-126;
    return {{.real = value}, depth * epsilon(dtype) * (magnitude_ / divisor + least_normal)};
  }

 private:
  long double total_ = 0;
  double magnitude_ = 0;
};

Estimate reduce_extreme(ReduceOp reduction, DType dtype, const Cell* cells, std::size_t count) {
  const Op better = reduction == ReduceOp::max || reduction == ReduceOp::argmax ? Op::greater : Op::lower;
  const auto is_nan = [dtype](Cell cell) { return kind_of(dtype) == Float && std::isnan(cell.real); };
  std::size_t best = 0;
  for (std::size_t i = 1; i < count && !is_nan(cells[best]); ++i) {
    if (is_nan(cells[i]) || apply(better, dtype, cells[i], cells[best]).value.whole != 0) best = i;
  }
  if (reduction == ReduceOp::argmax || reduction == ReduceOp::argmin)
    return {{.whole = static_cast<std::int64_t>(best)}};
  return {cells[best], kind_of(dtype) == Float ? 0 : exact};
}

Estimate reduce_cells(ReduceOp reduction, DType dtype, const Cell* cells, std::size_t count) {
  if (reduction == ReduceOp::any || reduction == ReduceOp::all) {
    const auto holds = [dtype](Cell cell) { return converted(cell, dtype, DType::boolean).value.whole != 0; };
    const bool result = reduction == ReduceOp::any ? std::any_of(cells, cells + count, holds)
                                                   : std::all_of(cells, cells + count, holds);
    return {{.whole = result ? 1 : 0}};
  }
  if (reduction != ReduceOp::sum && reduction != ReduceOp::mean && reduction != ReduceOp::prod)
    return reduce_extreme(reduction, dtype, cells, count);
  if (kind_of(dtype) == Float) {
    Sum sum;
    for (std::size_t i = 0; i < count; ++i) sum.add(cells[i].real);
    return sum.estimate(dtype, 32, reduction == ReduceOp::mean ? static_cast<double>(count) : 1);
  }
  Cell total = cells[0];
  for (std::size_t i = 1; i < count; ++i) {
    total = apply(reduction == ReduceOp::sum ? Op::add : Op::multiply, DType::i64, total, cells[i]).value;
  }
  return {total};
}

DType reduced_dtype(ReduceOp reduction, DType dtype) {
  if (reduction == ReduceOp::any || reduction == ReduceOp::all) return DType::boolean;
  if (reduction == ReduceOp::argmax || reduction == ReduceOp::argmin) return DType::i64;
  const bool widens =
      (reduction == ReduceOp::sum || reduction == ReduceOp::prod) && kind_of(dtype) != Float && dtype != DType::u64;
  return widens ? DType::i64 : plain(dtype);
}

template <class Compute>
Result tabulated(DType dtype, const Shape& shape, const Compute& compute) {
  Result result = {dtype, shape, std::vector<Estimate>(count_of(shape))};
  for (std::size_t i = 0; i < result.elements.size(); ++i) result.elements[i] = compute(i);
  return result;
}

[[noreturn]] void differs(std::size_t index, Cell found, Cell expected, DType dtype) {
  const auto text = [dtype](Cell cell) {
    return kind_of(dtype) == Float ? fmt::format("{}", cell.real) : fmt::format("{}", cell.whole);
  };
  throw std::runtime_error(fmt::format("element {} is {}, expected {}", index, text(found), text(expected)));
}

}  // namespace

Array array_of(DType dtype, const Shape& shape, Cells cells) {
  Array x = {dtype, shape, std::make_shared<Cells>(std::move(cells)), std::vector<std::uint32_t>(count_of(shape))};
  std::iota(x.indices.begin(), x.indices.end(), 0U);
  return x;
}

Cells cells_of(const Array& x) {
  Cells cells(x.indices.size());
  for (std::size_t i = 0; i < cells.size(); ++i) cells[i] = (*x.storage)[x.indices[i]];
  return cells;
}

void write(const Array& x, const Cells& cells) {
  for (std::size_t i = 0; i < cells.size(); ++i) (*x.storage)[x.indices[i]] = cells[i];
}

bool overlaps_itself(const Array& x) {
  std::vector<char> seen(x.storage->size());
  return std::any_of(x.indices.begin(), x.indices.end(), [&](std::uint32_t index) { return seen[index]++ != 0; });
}

bool is_contiguous(const Array& x) {
  return std::adjacent_find(x.indices.begin(), x.indices.end(), [](auto a, auto b) { return b != a + 1; }) ==
         x.indices.end();
}

Array permuted(const Array& x, const Axes& order) {
  const Strides numbers = strides_for(x.shape);
  Shape shape;
  Strides steps;
  for (const std::int64_t axis : order) {
    shape.push_back(x.shape[axis]);
    steps.push_back(numbers[axis]);
  }
  return picked(x, shape, steps);
}

Array sliced(const Array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  Shape shape = x.shape;
  Strides steps = strides_for(shape);
  const std::int64_t first = start * steps[axis];
  shape[axis] = count;
  steps[axis] *= step;
  return picked(x, shape, steps, first);
}

Array unfolded(const Array& x, int axis, std::int64_t size, std::int64_t step) {
  Shape shape = x.shape;
  Strides steps = strides_for(shape);
  shape.push_back(size);
  steps.push_back(steps[axis]);
  shape[axis] = (shape[axis] - size) / step + 1;
  steps[axis] *= step;
  return picked(x, shape, steps);
}

Array expanded(const Array& x, const Shape& shape) {
  if (shape == x.shape) return x;
  const Strides numbers = strides_for(x.shape);
  Strides steps;
  for (int axis = x.shape.rank() - shape.rank(); axis < x.shape.rank(); ++axis) {
    steps.push_back(axis < 0 || x.shape[axis] == 1 ? 0 : numbers[axis]);
  }
  return picked(x, shape, steps);
}

Array reshaped(const Array& x, const Shape& shape) {
  Array view = {x.dtype, shape, x.storage, x.indices};
  return has_strides(view) ? view : array_of(x.dtype, shape, cells_of(x));
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.rank() > b.rank() ? a : b;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    shape[shape.rank() - back] = std::max(a[a.rank() - back], b[b.rank() - back]);
  }
  return shape;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.rank() <= to.rank() && std::equal(from.begin(), from.end(), to.end() - from.rank(),
                                                [](std::int64_t a, std::int64_t b) { return a == b || a == 1; });
}

Result cast(const Array& x, DType dtype) {
  const Cells cells = cells_of(x);
  return tabulated(dtype, x.shape, [&](std::size_t i) { return converted(cells[i], x.dtype, dtype); });
}

Result unary(Op op, const Array& x) {
  const Cells cells = cells_of(x);
  return tabulated(plain(x.dtype), x.shape, [&](std::size_t i) { return apply(op, x.dtype, cells[i]); });
}

Result binary(Op op, DType dtype, const Array& a, const Array& b) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  const Cells left = cells_of(expanded(a, shape));
  const Cells right = cells_of(expanded(b, shape));
  return tabulated(is_comparison(op) ? DType::boolean : dtype, shape,
                   [&](std::size_t i) { return apply(op, dtype, left[i], right[i]); });
}

Result where(const Array& condition, const Array& a, const Array& b) {
  const Shape shape = broadcast_shape(condition.shape, broadcast_shape(a.shape, b.shape));
  const Cells holds = cells_of(expanded(condition, shape));
  const Cells left = cells_of(expanded(a, shape));
  const Cells right = cells_of(expanded(b, shape));
  return tabulated(promoted(a.dtype, b.dtype), shape,
                   [&](std::size_t i) { return Estimate{holds[i].whole != 0 ? left[i] : right[i]}; });
}

Result reduce(ReduceOp reduction, const Array& x, const Axes& axes, bool keep) {
  Axes order;
  Shape shape;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    const bool reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (!reduced) order.push_back(axis);
    if (!reduced || keep) shape.push_back(reduced ? 1 : x.shape[axis]);
  }
  for (const std::int64_t axis : axes) order.push_back(axis);
  const Cells cells = cells_of(permuted(x, order));
  const std::size_t count = cells.size() / count_of(shape);
  return tabulated(reduced_dtype(reduction, x.dtype), shape,
                   [&](std::size_t i) { return reduce_cells(reduction, x.dtype, &cells[i * count], count); });
}

Result matmul(const Array& a, const Array& b) {
  const Cells left = cells_of(a);
  const Cells right = cells_of(b);
  const auto inner = static_cast<std::size_t>(b.shape[0]);
  const auto columns = static_cast<std::size_t>(b.shape[1]);
  const DType dtype = promoted(a.dtype, b.dtype);
  Shape shape = a.shape;
  shape.back() = b.shape[1];
  return tabulated(dtype, shape, [&](std::size_t i) {
    Sum sum;
    const Cell* row = &left[i / columns * inner];
    const Cell* column = &right[i % columns];
    for (std::size_t k = 0; k < inner; ++k) sum.add(row[k].real * column[k * columns].real);
    return sum.estimate(dtype, static_cast<double>(inner));
  });
}

Result stored_as(Result result, DType dtype) {
  for (Estimate& element : result.elements) element.value = fitted(element.value, result.dtype);
  result.dtype = dtype;
  return result;
}

Cells cells_of(const AnyTensor& x) {
  Cells cells;
  cells.reserve(static_cast<std::size_t>(x.size()));
  if (x.kind() == Float) {
    for (const double value : x.to_vector<double>()) cells.push_back({.real = value});
  } else {
    for (const std::int64_t value : x.to_vector<std::int64_t>()) cells.push_back({.whole = value});
  }
  return cells;
}

AnyTensor tensor_of(DType dtype, const Shape& shape, const Cells& cells) {
  const DType carrier = kind_of(dtype) == Float ? DType::f64 : DType::i64;
  return detail::from_memory(cells.data(), cells.size(), shape, carrier).to(dtype).eval();
}

void require_type(const AnyTensor& x, DType dtype, const Shape& shape) {
  if (x.dtype() == dtype && x.shape() == shape) return;
  throw std::runtime_error(fmt::format("the tensor is {} {}, expected {} {}", to_string(x.dtype()),
                                       to_string(x.shape()), to_string(dtype), to_string(shape)));
}

void require_identical(const Cells& found, const Cells& expected, DType dtype) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!identical(found.at(i), expected[i], dtype)) differs(i, found[i], expected[i], dtype);
  }
}

void require_admitted(const Cells& found, const Result& expected) {
  for (std::size_t i = 0; i < expected.elements.size(); ++i) {
    const Estimate& estimate = expected.elements[i];
    if (admits(estimate, found.at(i), expected.dtype)) continue;
    differs(i, found[i], fitted(estimate.value, expected.dtype), expected.dtype);
  }
}

}  // namespace kiln::test::model
