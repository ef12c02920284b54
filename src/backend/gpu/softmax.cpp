// The GPU's softmaxes. A team of threads takes one row, and finds it in cache on each pass after the first.
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::string_view softmax_row = R"(\
  SHARED f32 memory[GROUP_SIZE]; \
  JOIN_TEAM; \
  const i64 first = (task / inner * axis_length + member) * inner + task % inner; \
  const i64 end = task < tasks ? (task / inner + 1) * axis_length * inner : 0
#define EACH_OF_ROW for (i64 i = first; i < end; i += team * inner))";

// The largest element adds exactly 1 to the total. The logarithm leaves that out, so that small terms are kept.
constexpr std::string_view softmax_terms = R"(
typedef struct { f32 ones, rest; } Terms;
FUNCTION Terms added(Terms a, Terms b) { const Terms sum = {a.ones + b.ones, a.rest + b.rest}; return sum; })";

constexpr std::string_view softmax_kernel = R"(
  FIND_ROW;
  f32 largest = is_quiet ? 0 : f32_of_bits(0xFF800000u);
  EACH_OF_ROW largest = LARGER(largest, x[i]);
  TEAM_REDUCE(memory, largest, LARGER);
#if IS_LOG
  SHARED Terms all_terms[GROUP_SIZE];
  Terms terms = {0, 0};
  EACH_OF_ROW {
    const f32 exponent = x[i] - largest, term = exp(exponent);
    terms.ones += exponent == 0 ? 1 : 0;
    terms.rest += exponent == 0 ? 0 : term;
  }
  TEAM_REDUCE(all_terms, terms, added);
  const f32 logarithm = log1p(terms.rest + (terms.ones - 1));
  EACH_OF_ROW out[i] = (x[i] - largest) - logarithm;
#else
  f32 total = 0;
  EACH_OF_ROW total += exp(x[i] - largest);
  TEAM_REDUCE(memory, total, PLUS);
  const f32 scale = 1 / (is_quiet ? total + exp(-largest) : total);
  EACH_OF_ROW out[i] = exp(x[i] - largest) * scale;
#endif
)";

// The gradient of a result above `bound` is the negated sum of the others, as `dominance_bound` explains.
constexpr std::string_view softmax_gradient_kernel = R"(
  FIND_ROW;
  f32 total = 0, others = 0;
  EACH_OF_ROW total += IS_LOG ? gradient[i] : gradient[i] * x[i];
  TEAM_REDUCE(memory, total, PLUS);
  EACH_OF_ROW if (!(x[i] > bound)) {
    out[i] = IS_LOG ? gradient[i] - exp(x[i]) * total : x[i] * (gradient[i] - total);
    others += out[i];
  }
  TEAM_REDUCE(memory, others, PLUS);
  EACH_OF_ROW if (x[i] > bound) out[i] = 0 - others;
)";

Extent rows_at(const float* first, const ReductionDims& dims) {
  return {first, dims.outer * dims.length * dims.inner, DType::f32};
}

Team softmax_team(const ReductionDims& dims) { return Team::to_reduce(dims.length, dims.inner, 8); }

void run_over_rows(Launch& launch, const Softmax& problem, const float* x, float* out, std::string_view body) {
  const auto& [kind, dims, dtype] = problem;
  launch.define("FIND_ROW", softmax_row).pointer("f32", "x", x).pointer("f32", "out", out);
  launch.define("IS_LOG", kind == SoftmaxKind::log ? 1 : 0).integer("is_quiet", kind == SoftmaxKind::quiet ? 1 : 0);
  launch.integer("axis_length", dims.length).integer("inner", dims.inner);
  launch.run(dims.outer * dims.inner, softmax_team(dims), body);
}

}  // namespace

// Longer rows are left to the reference, whose reductions spread them over the device and round less. A device without
// f64 runs the references of both the softmaxes and the norms.
bool GpuBackend::supports(const Softmax& problem) const {
  return problem.dtype == DType::f32 && driver_->has_f64() &&
         problem.dims.length <= 256 * softmax_team(problem.dims).size;
}

void GpuBackend::softmax(const Softmax& problem, const Array& x, float* out) {
  const auto* scores = first_element<float>(x);
  Launch launch(*this);
  run_over_rows(launch.header("{}", softmax_terms), problem, scores, out, softmax_kernel);
  index_checks_.propagate({rows_at(scores, problem.dims)}, rows_at(out, problem.dims));
}

void GpuBackend::softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) {
  const auto* results = first_element<float>(result);
  const auto* gradients = first_element<float>(gradient);
  Launch launch(*this);
  launch.element(DType::f32, "bound", to_bits(dominance_bound(problem.kind), DType::f32));
  run_over_rows(launch.pointer("f32", "gradient", gradients), problem, results, out, softmax_gradient_kernel);
  index_checks_.propagate({rows_at(results, problem.dims), rows_at(gradients, problem.dims)},
                          rows_at(out, problem.dims));
}

}  // namespace kiln::detail::gpu
