// Sorting and searching, by keys whose order as integers is that of the elements.
//
// The sort is a merge sort in which every element finds its own position: by counting within a short run, and then by
// searching the other of each two runs. That is stable, and needs no thread to wait for another.
#include <utility>

#include "backend/gpu/dialect.h"
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::int64_t first_run_length = 32;

void declare_key(Launch& launch, DType dtype) {
  launch.define("T", type_name(dtype));
  if (kind_of(dtype) != Float) {
    launch.header("FUNCTION i64 key_of(T x) {{ return (i64)({}); }}", dtype == DType::u64 ? "x ^ (u64)1 << 63" : "x");
    return;
  }
  launch.header(R"(FUNCTION i64 key_of(T x) {{
    const i64 magnitude = (i64){}_bits(fabs(x));
    return x != x ? (i64)(~(u64)0 >> 1) : x < 0 ? -magnitude : magnitude;
  }})",
                type_name(dtype));
}

// Both kernels write only the first `kept` indices of each row.
constexpr std::string_view first_runs_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 column = THREAD_ID % row_length, row = THREAD_ID / row_length;
  const i64 start = column / run * run;
  const i64 key = key_of(values[THREAD_ID]) ^ inversion;
  i64 to = start;
  for (i64 k = start; k < MIN(start + run, row_length); ++k) {
    const i64 other = key_of(values[row * row_length + k]) ^ inversion;
    to += other < key || (other == key && k < column);
  }
  if (!is_last) keys_out[row * row_length + to] = key;
  if (to < kept) indices_out[row * kept + to] = column;
)";

constexpr std::string_view merge_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 column = THREAD_ID % row_length, row = THREAD_ID / row_length;
  const i64 start = column / (2 * run) * (2 * run);
  const int is_second = column >= start + run;
  const i64 other = MIN(is_second ? start : start + run, row_length);
  const i64 key = keys[THREAD_ID];
  i64 low = other, high = MIN(other + run, row_length);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const i64 found = keys[row * row_length + middle];
    if (found < key || (is_second && found == key)) low = middle + 1; else high = middle;
  }
  const i64 to = column - (is_second ? run : 0) + (low - other);
  if (!is_last) keys_out[row * row_length + to] = key;
  if (to < kept) indices_out[row * kept + to] = indices[THREAD_ID];
)";

constexpr std::string_view search_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 key = key_of(values[THREAD_ID]);
  i64 low = 0, high = sorted_length;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const i64 found = key_of(sorted[THREAD_ID / row_length * sorted_length + middle]);
    if (found < key || (right && found == key)) low = middle + 1; else high = middle;
  }
  out[THREAD_ID] = low;
)";

}  // namespace

void GpuBackend::sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) {
  const std::int64_t elements = rows.count * rows.length;
  const std::int64_t bytes = elements * element_size(DType::i64);
  // Each buffer holds the keys, and then the indices.
  Memory from;
  Memory to;
  for (std::int64_t run = 0; run < rows.length; run = run == 0 ? first_run_length : 2 * run) {
    const bool is_last = (run == 0 ? first_run_length : 2 * run) >= rows.length;
    if (!is_last && to.data() == nullptr) to = allocate(2 * bytes);
    Launch launch(*this);
    launch.pointer("i64", "keys_out", to.data()).pointer("i64", "indices_out", is_last ? out : to.data() + bytes);
    launch.integer("is_last", is_last ? 1 : 0).integer("kept", is_last ? count : rows.length);
    launch.integer("count", elements)
        .integer("row_length", rows.length)
        .integer("run", run == 0 ? first_run_length : run);
    if (run == 0) {
      declare_key(launch, rows.dtype);
      launch.pointer("T", "values", rows.data)
          .integer("inversion", descending ? -1 : 0)
          .run(elements, first_runs_kernel);
    } else {
      launch.pointer("i64", "keys", from.data())
          .pointer("i64", "indices", from.data() + bytes)
          .run(elements, merge_kernel);
    }
    std::swap(from, to);
  }
  index_checks_.propagate({{rows.data, elements, rows.dtype}}, {out, rows.count * count, DType::i64});
}

void GpuBackend::search(const Rows& sorted, const Rows& values, bool right, std::byte* out) {
  const std::int64_t count = values.count * values.length;
  Launch launch(*this);
  declare_key(launch, sorted.dtype);
  launch.pointer("T", "sorted", sorted.data).pointer("T", "values", values.data).pointer("i64", "out", out);
  launch.integer("sorted_length", sorted.length).integer("row_length", values.length).integer("right", right ? 1 : 0);
  launch.integer("count", count).run(count, search_kernel);
  index_checks_.propagate(
      {{sorted.data, sorted.count * sorted.length, sorted.dtype}, {values.data, count, values.dtype}},
      {out, count, DType::i64});
}

}  // namespace kiln::detail::gpu
