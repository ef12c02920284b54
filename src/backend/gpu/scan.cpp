// Scans, with a thread for each chain.
//
// Where chains are few and long, each is cut into about as many pieces as a piece has elements. One launch reduces the
// pieces, one runs along their totals, and one runs along each piece from the total before it. So a sum of values that
// are not negative still never falls, and stays level across a zero. Products are not cut, since a piece could
// overflow where the whole does not.
#include <cmath>

#include "backend/gpu/dialect.h"
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::string_view scan_state = R"(
typedef struct { TOTAL value; i64 index; } State;
FUNCTION State advanced(State a, State b) {
#if GIVES_INDICES
  if (b.value != b.value || b.value BEATS a.value) return b;
#else
  a.value = a.value OPERATOR b.value;
#endif
  return a;
})";

constexpr std::string_view scan_kernel = R"(
  const i64 piece = THREAD_ID / inner % pieces;
  if (THREAD_ID >= threads) return;
  const i64 origin = THREAD_ID / inner / pieces * axis_length * inner + THREAD_ID % inner;
  State state;
  for (i64 k = piece * piece_length; k < MIN((piece + 1) * piece_length, axis_length); ++k) {
    const i64 at = origin + k * inner;
    const State next = {(TOTAL)values[at], k};
    if (k == piece * piece_length) {
      state = next;
    } else {
      if (has_factors) state.value *= (TOTAL)factors[at];
      state = advanced(state, next);
    }
    if (totals_only) continue;
    State whole = state;
    if (piece > 0) whole = advanced(totals[THREAD_ID - inner], state);
    out[at] = (RESULT)(GIVES_INDICES ? (RESULT)whole.index : (RESULT)whole.value);
  }
  if (totals_only) totals[THREAD_ID] = state;
)";

constexpr std::string_view totals_kernel = R"(
  if (THREAD_ID >= chains) return;
  GLOBAL State* chain = totals + THREAD_ID / inner * pieces * inner + THREAD_ID % inner;
  for (i64 piece = 1; piece < pieces; ++piece) chain[piece * inner] = advanced(chain[(piece - 1) * inner], chain[piece * inner]);
)";

constexpr std::string_view nonzero_kernel = R"(
  if (THREAD_ID >= count || !mask[THREAD_ID]) return;
  i64 rest = THREAD_ID;
  UNROLLED for (int a = RANK - 1; a >= 0; --a) {
    out[(ends[THREAD_ID] - 1) * RANK + a] = rest % sizes[a];
    rest /= sizes[a];
  }
)";

}  // namespace

void GpuBackend::scan(ReduceOp reduction, DType dtype, const std::byte* values, const std::byte* factors,
                      const ReductionDims& dims, std::byte* out) {
  const bool has_indices = gives_indices(reduction);
  const std::int64_t chains = dims.outer * dims.inner;
  const bool is_cut = reduction != ReduceOp::prod && factors == nullptr && chains < 4096 && dims.length > 256;
  const auto piece_length = is_cut ? static_cast<std::int64_t>(std::sqrt(dims.length)) : dims.length;
  const std::int64_t pieces = ceil_div(dims.length, piece_length);
  constexpr std::int64_t state_bytes = 16;
  const Memory totals = is_cut ? allocate(chains * pieces * state_bytes) : Memory();

  const char* total =
      has_indices ? type_name(dtype) : (dtype == DType::f32 ? "wide" : (dtype == DType::f64 ? "f64" : "u64"));
  const auto begin = [&](Launch& launch) -> Launch& {
    launch.define("TOTAL", total)
        .define("GIVES_INDICES", has_indices ? 1 : 0)
        .define("BEATS", reduction == ReduceOp::argmax ? ">=" : "<=");
    launch.define("OPERATOR", reduction == ReduceOp::prod ? "*" : "+").header("{}", scan_state);
    return launch.pointer("State", "totals", totals.data()).integer("inner", dims.inner).integer("pieces", pieces);
  };
  const auto run_pieces = [&](bool totals_only) {
    Launch launch(*this);
    begin(launch).define("RESULT", type_name(has_indices ? DType::i64 : dtype));
    launch.pointer(type_name(dtype), "values", values).pointer("RESULT", "out", out);
    launch.pointer(type_name(dtype), "factors", factors).integer("has_factors", factors != nullptr ? 1 : 0);
    launch.integer("axis_length", dims.length).integer("piece_length", piece_length);
    launch.integer("totals_only", totals_only ? 1 : 0)
        .integer("threads", chains * pieces)
        .run(chains * pieces, scan_kernel);
  };
  if (is_cut) {
    run_pieces(true);
    Launch launch(*this);
    begin(launch).integer("chains", chains).run(chains, totals_kernel);
  }
  run_pieces(false);
  const std::int64_t count = chains * dims.length;
  index_checks_.propagate({{values, count, dtype}, {factors, count, dtype}},
                          {out, count, has_indices ? DType::i64 : dtype});
}

// The size of the result has to come to the host, and that read reports a mask that comes from a bad index.
Memory GpuBackend::nonzero(const std::byte* mask, const Shape& shape) {
  constexpr std::int64_t size = element_size(DType::i64);
  const std::int64_t count = count_of(shape);
  const Layout line = row_major({count});
  const Memory ends = allocate(count * size);
  BoundProgram widen = BoundProgram::identity({const_cast<std::byte*>(mask), line, DType::boolean});
  widen.emit({Op::cast, DType::i64, {0}});
  run(widen, {ends.data(), line, DType::i64});
  scan(ReduceOp::sum, DType::i64, ends.data(), nullptr, {.length = count}, ends.data());
  std::int64_t found = 0;
  download(ends.data() + (count - 1) * size, size, reinterpret_cast<std::byte*>(&found));
  Memory indices = allocate(found * shape.rank() * size);
  Launch(*this)
      .define("RANK", shape.rank())
      .pointer("u8", "mask", mask)
      .pointer("i64", "ends", ends.data())
      .pointer("i64", "out", indices.data())
      .integers("sizes", shape)
      .integer("count", count)
      .run(count, nonzero_kernel);
  return indices;
}

}  // namespace kiln::detail::gpu
