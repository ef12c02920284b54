// Reductions, with their program fused in. A team reduces one piece of the axis for one result, and the pieces' results
// are reduced again in the same way. That tree depends on the shape alone.
#include "backend/gpu/dialect.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/gpu/operations.h"
#include "backend/gpu/program_launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::string_view reduce_kernel = R"(
  SHARED Partial memory[GROUP_SIZE];
  JOIN_TEAM;
  const i64 start = task / inner % pieces * piece_length;
  const i64 end = task < tasks ? MIN(start + piece_length, axis_length) : 0;
  const i64 origin = task / inner / pieces * axis_length * inner + task % inner;
  Partial partial;
  BEGIN(partial);
  for (i64 k = start + member * WIDTH; k < end; k += team * WIDTH) {
    const i64 at = origin + k * inner;
    const int valid = (int)MIN(end - k, (i64)WIDTH);
    EVALUATE
    EACH if (j < valid) partial = combined(partial, PARTIAL(result[j], k + j, at + j));
  }
  TEAM_REDUCE(memory, partial, combined);
  if (member == 0 && task < tasks) { WRITE(partial); }
)";

constexpr std::string_view value_reduction = R"(
typedef T Partial;
FUNCTION T combined(T a, T b) { return (T)(COMBINATION); }
#define BEGIN(partial) partial = neutral
#define PARTIAL(value, k, at) value
#define WRITE(partial) values[task] = partial)";

// The first of equal values wins, and NaN beats any number. A negative index stands for no value.
constexpr std::string_view index_reduction = R"(
typedef struct { T value; i64 index; } Partial;
FUNCTION Partial partial_of(T value, i64 index) { Partial partial = {value, index}; return partial; }
FUNCTION int beats(T a, T b) { return COMBINATION || (a != a && b == b); }
FUNCTION Partial combined(Partial a, Partial b) {
  if (a.index < 0) return b;
  if (b.index < 0 || beats(a.value, b.value)) return a;
  if (beats(b.value, a.value) || b.index < a.index) return b;
  return a;
}
#define BEGIN(partial) partial = partial_of(0, -1)
#define PARTIAL(value, k, at) partial_of(value, has_earlier ? earlier[at] : k)
#define WRITE(partial) indices[task] = partial.index; if (pieces > 1) values[task] = partial.value)";

void declare_reduction(Launch& launch, ReduceOp reduction, DType dtype) {
  if (gives_indices(reduction)) {
    launch.define("COMBINATION", reduction == ReduceOp::argmax ? "a > b" : "a < b").header("{}", index_reduction);
    return;
  }
  const auto [op, neutral] = [&]() -> std::pair<Op, Scalar> {
    if (reduction == ReduceOp::sum) return {Op::add, 0};
    if (reduction == ReduceOp::prod) return {Op::multiply, 1};
    return reduction == ReduceOp::max ? std::pair(Op::maximum, lowest_value(dtype))
                                      : std::pair(Op::minimum, highest_value(dtype));
  }();
  if (launch.needs_text())
    launch.define("COMBINATION", operation_text(op, dtype, "a", "b")).header("{}", value_reduction);
  launch.element(dtype, "neutral", to_bits(neutral, dtype));
}

/// In a later pass of argmax or argmin, `earlier` has the index at which each of the program's values was found.
void reduce_pieces(GpuBackend& backend, ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims,
                   const std::byte* earlier, std::byte* out) {
  const DType dtype = program.dtype();
  const bool has_indices = gives_indices(reduction);
  const ProgramKernel kernel = {
      .reduction = reduction, .width = dims.inner == 1 ? 4 : 1, .is_aligned = dims.outer == 1 || dims.length % 4 == 0};
  const Team team = Team::to_reduce(dims.length, dims.inner, std::int64_t{4} * kernel.width);
  constexpr std::int64_t longest_chain = 32;
  const std::int64_t piece_length = team.size * longest_chain;
  const std::int64_t pieces = ceil_div(dims.length, piece_length);
  const std::int64_t tasks = dims.outer * pieces * dims.inner;
  const Memory values = pieces > 1 ? backend.allocate(tasks * element_size(dtype)) : Memory();
  const Memory indices = pieces > 1 && has_indices ? backend.allocate(tasks * element_size(DType::i64)) : Memory();

  Launch launch = bind_program(backend, program, kernel, nullptr);
  declare_reduction(launch, reduction, dtype);
  launch.pointer("T", "values", pieces > 1 || has_indices ? values.data() : out);
  if (has_indices) {
    launch.pointer("i64", "indices", pieces > 1 ? indices.data() : out);
    launch.pointer("i64", "earlier", earlier).integer("has_earlier", earlier != nullptr ? 1 : 0);
  }
  launch.integer("axis_length", dims.length).integer("inner", dims.inner);
  launch.integer("pieces", pieces).integer("piece_length", piece_length).run(tasks, team, reduce_kernel);
  if (pieces == 1) return;
  const BoundProgram next = BoundProgram::identity({values.data(), row_major({tasks}), dtype});
  reduce_pieces(backend, reduction, next, {dims.outer, pieces, dims.inner}, indices.data(), out);
}

}  // namespace

void GpuBackend::reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) {
  reduce_pieces(*this, reduction, program, dims, nullptr, out);
  index_checks_.propagate(program,
                          {out, dims.outer * dims.inner, gives_indices(reduction) ? DType::i64 : program.dtype()});
}

}  // namespace kiln::detail::gpu
