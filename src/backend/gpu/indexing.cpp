// Gather and scatter. An index that is out of range touches nothing, and raises the launch's flag.
//
// Scatter has no atomics: one thread combines all the values of an element, in order, so its result is always the same.
// A thread takes a whole lane if that is short. Otherwise the indices are sorted, and a thread takes a run of equal
// ones.
#include <array>

#include "backend/gpu/array_reader.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/operations.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::int64_t longest_short_lane = 16;

/// Declares `position[i]`, this thread's position in `layouts[i]`, and ends the threads that have none.
template <std::size_t Count>
std::int64_t declare_positions(Launch& launch, std::array<Layout, Count> layouts) {
  coalesce_together(layouts, 1);
  PoolVector<std::int64_t> strides;
  for (const Layout& layout : layouts) strides.insert(strides.end(), layout.strides.begin(), layout.strides.end());
  launch.define("RANK", layouts[0].rank()).define("ARRAYS", Count).define("FIND_POSITIONS", R"(\
    if (THREAD_ID >= count) return; \
    i64 position[ARRAYS] = {0}; \
    i64 rest = THREAD_ID; \
    UNROLLED for (int a = RANK - 1; a >= 0; --a) { \
      const i64 along = a > 0 ? rest % sizes[a] : rest; \
      if (a > 0) rest /= sizes[a]; \
      UNROLLED for (int i = 0; i < ARRAYS; ++i) position[i] += along * strides[i * RANK + a]; \
    })");
  launch.integers("sizes", layouts[0].shape).integers("strides", strides).integer("count", layouts[0].count());
  return layouts[0].count();
}

/// Declares `indices`, and `resolved(index)`, which counts from the front or is -1.
void declare_indices(Launch& launch, const IndexArray& indices, const Layout& selected, std::byte* flag) {
  const std::int64_t size = selected.shape[indices.axis];
  launch.header(R"(FUNCTION i64 resolve(i64 index, i64 size, i64 wrap, GLOBAL u8* flag) {{
    if (index < 0) index += wrap;
    if (index >= 0 && index < size) return index;
    *flag = 1;
    return -1;
  }})");
  launch.define("resolved(index)", "resolve(index, axis_size, wrap, flag)");
  launch.pointer("i64", "indices", first_element(indices.array)).pointer("u8", "flag", flag);
  launch.integer("axis_size", size).integer("wrap", indices.from_end ? size : 0);
}

/// The layout with the shape of the indices and the strides of `x`, except that the indexed axis has stride 0.
Layout across(const IndexArray& indices, const Layout& x) {
  Layout layout = {indices.array.layout.shape, x.strides};
  layout.strides[indices.axis] = 0;
  return layout;
}

/// Declares `TOTAL`, in which `COMBINED(a, b)` works, and the conversions to and from that.
void declare_combination(Launch& launch, std::optional<Op> combine, DType dtype) {
  if (dtype == DType::boolean && combine == Op::add) combine = Op::maximum;
  const bool widens = combine && (is_half(dtype) || (dtype == DType::f32 && combine == Op::add));
  const bool converts = widens && is_half(dtype);
  launch.define("T", type_name(dtype)).define("TOTAL", widens ? "wide" : "T");
  launch.define("WIDENED(x)", converts ? cast_text(dtype, DType::f32, "x") : "x");
  launch.define("NARROWED(x)", converts ? cast_text(DType::f32, dtype, "(f32)x") : "(T)x");
  launch.header("FUNCTION TOTAL combined(TOTAL a, TOTAL b) {{ return (TOTAL)({}); }}",
                combine ? operation_text(*combine, dtype, "a", "b") : "b");
}

constexpr std::string_view gather_kernel = R"(
  FIND_POSITIONS
  const i64 index = resolved(indices[position[0]]);
  out[THREAD_ID] = index < 0 ? 0 : source(position[1] + index * axis_stride);
)";

constexpr std::string_view short_scatter_kernel = R"(
  FIND_POSITIONS
  i64 targets[LONGEST];
  for (int i = 0; i < lane_length; ++i) targets[i] = resolved(indices[position[0] + i * index_stride]);
  for (int i = 0; i < lane_length; ++i) {
    const i64 target = targets[i];
    if (target < 0) continue;
    GLOBAL T* element = out + position[2] + target * out_stride;
    TOTAL total = WIDENED(*element);
    for (int k = i; k < lane_length; ++k) {
      if (targets[k] != target) continue;
      total = combined(total, WIDENED(values[position[1] + k * value_stride]));
      targets[k] = -1;
    }
    *element = NARROWED(total);
  }
)";

constexpr std::string_view resolve_kernel = R"(
  FIND_POSITIONS
  targets[position[1]] = resolved(indices[position[0]]);
)";

// The positions are those of the lane among the targets, of the thread within it, and of the lane in the two arrays.
constexpr std::string_view sorted_scatter_kernel = R"(
  FIND_POSITIONS
  const GLOBAL i64* lane = targets + position[0];
  const GLOBAL i64* members = order + position[0];
  i64 i = position[1];
  const i64 target = lane[members[i]];
  if (target < 0 || (i > 0 && lane[members[i - 1]] == target)) return;
  GLOBAL T* element = out + position[3] + target * out_stride;
  TOTAL total = WIDENED(*element);
  for (; i < lane_length && lane[members[i]] == target; ++i) {
    total = combined(total, WIDENED(values[position[2] + members[i] * value_stride]));
  }
  *element = NARROWED(total);
)";

/// Where each index goes if each distinct lane is one row.
Layout rows_of_lanes(const IndexArray& indices) {
  const Layout& index_layout = indices.array.layout;
  Layout rows = {index_layout.shape, index_layout.strides};
  std::int64_t stride = index_layout.shape[indices.axis];
  for (int axis = rows.rank() - 1; axis >= 0; --axis) {
    if (axis == indices.axis || index_layout.strides[axis] == 0) continue;
    rows.strides[axis] = stride;
    stride *= rows.shape[axis];
  }
  rows.strides[indices.axis] = 1;
  return rows;
}

void launch_gather(GpuBackend& backend, const Array& source, const IndexArray& indices, std::byte* out,
                   std::byte* flag) {
  const DType dtype = plain_dtype(source.dtype);
  Launch launch(backend);
  declare_indices(launch, indices, source.layout, flag);
  declare_reader(launch, "source", source, dtype);
  launch.pointer(type_name(dtype), "out", out).integer("axis_stride", source.layout.strides[indices.axis]);
  launch.run(declare_positions<2>(launch, {indices.array.layout, across(indices, source.layout)}), gather_kernel);
}

void launch_scatter(GpuBackend& backend, std::optional<Op> combine, const Array& values, const IndexArray& indices,
                    const Array& out, std::byte* flag) {
  const int axis = indices.axis;
  const Layout& index_layout = indices.array.layout;
  const std::int64_t length = index_layout.shape[axis];
  Launch launch(backend);
  declare_combination(launch, combine, out.dtype);
  launch.pointer("T", "values", first_element(values))
      .pointer("T", "out", first_element(out))
      .integer("lane_length", length);
  launch.integer("value_stride", values.layout.strides[axis]).integer("out_stride", out.layout.strides[axis]);

  if (length <= longest_short_lane) {
    std::array lanes = {across(indices, index_layout), across(indices, values.layout), across(indices, out.layout)};
    for (Layout& lane : lanes) lane.shape[axis] = 1;
    declare_indices(launch, indices, out.layout, flag);
    launch.define("LONGEST", longest_short_lane).integer("index_stride", index_layout.strides[axis]);
    return launch.run(declare_positions(launch, lanes), short_scatter_kernel);
  }

  const Layout rows = rows_of_lanes(indices);
  std::array distinct = {index_layout, rows};
  for (int other = 0; other < rows.rank(); ++other) {
    if (rows.strides[other] == 0) distinct[0].shape[other] = distinct[1].shape[other] = 1;
  }
  const std::int64_t count = distinct[0].count();
  const Memory targets = backend.allocate(count * element_size(DType::i64));
  const Memory order = backend.allocate(count * element_size(DType::i64));
  Launch resolution(backend);
  declare_indices(resolution, indices, out.layout, flag);
  resolution.pointer("i64", "targets", targets.data()).run(declare_positions(resolution, distinct), resolve_kernel);
  backend.sort({targets.data(), DType::i64, count / length, length}, false, length, order.data());

  Layout within = {index_layout.shape, index_layout.strides};
  for (int other = 0; other < within.rank(); ++other) within.strides[other] = other == axis ? 1 : 0;
  launch.pointer("i64", "targets", targets.data()).pointer("i64", "order", order.data());
  launch.run(declare_positions<4>(
                 launch, {across(indices, rows), within, across(indices, values.layout), across(indices, out.layout)}),
             sorted_scatter_kernel);
}

}  // namespace

bool GpuBackend::gather(const Array& source, const IndexArray& indices, std::byte* out) {
  index_checks_.run(source.layout.shape[indices.axis], {Extent(source), Extent(indices.array)},
                    {out, indices.array.layout.count(), plain_dtype(source.dtype)},
                    [&](std::byte* flag) { launch_gather(*this, source, indices, out, flag); });
  return !has_met_bad_index();
}

bool GpuBackend::scatter(std::optional<Op> combine, const Array& values, const IndexArray& indices, const Array& out) {
  index_checks_.run(out.layout.shape[indices.axis], {Extent(out), Extent(values), Extent(indices.array)}, Extent(out),
                    [&](std::byte* flag) { launch_scatter(*this, combine, values, indices, out, flag); });
  return !has_met_bad_index();
}

}  // namespace kiln::detail::gpu
