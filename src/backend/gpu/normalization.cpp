// The softmaxes and the norms. A team takes a row or a set, and finds it in cache on each pass after the first.
#include "backend/normalization.h"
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

// The distances from the mean are scaled in f32, which most cards do far faster, unless they or the scale could leave
// its range. The mean is then subtracted as two floats, since one would be rounded by more than the distances can bear.
constexpr std::string_view norm_scale = R"(
typedef struct { f64 mean, factor; f32 mean_high, mean_low, narrow_factor; int fits_f32; } Scale;
FUNCTION Scale scale_for(f64 mean, f64 variance, f64 epsilon) {
  const f64 factor = rsqrt(variance + epsilon);
  const Scale scale = {mean, factor, (f32)mean, (f32)(mean - (f32)mean), (f32)factor,
                       variance > 0x1p-120 && variance + epsilon < 0x1p120};
  return scale;
}
FUNCTION f32 scaled(Scale scale, f32 x) {
  if (scale.fits_f32) return x * scale.narrow_factor;
  return (f32)(x * scale.factor);
}
FUNCTION f32 normalized_in_f32(Scale scale, f32 x) { return ((x - scale.mean_high) - scale.mean_low) * scale.narrow_factor; }
FUNCTION f32 normalized_in_f64(Scale scale, f32 x) { return (f32)((x - scale.mean) * scale.factor); }
#define normalized(scale, x) (scale.fits_f32 ? normalized_in_f32(scale, x) : normalized_in_f64(scale, x))
#define SCALE_OF(set) scale_for(statistics[2 * (set)], statistics[2 * (set) + 1], epsilon))";

// A set is `runs` stretches of `run` adjacent elements. In EACH_OF_SET, `i` is an element and `c` its channel.
constexpr std::string_view norm_set = R"(\
  SHARED f64 memory[GROUP_SIZE]; \
  JOIN_TEAM; \
  const i64 size = task < tasks ? runs * run : 0
#define EACH_OF_SET(statement) for (i64 k = member; k < size; k += team) { \
  const i64 i = task * run + (runs == 1 ? k : k / run * channels * positions + k % run); \
  const i64 c = runs > 1 ? task : task % groups * (channels / groups) + (positions == 1 ? k : k / positions); \
  statement; }
#define WEIGHT (has_weight ? weight[c] : 1))";

constexpr std::string_view norm_kernel = R"(
  FIND_SET;
  f64 mean = 0;
  if (centered) EACH_OF_SET(mean += x[i])
  TEAM_REDUCE(memory, mean, PLUS);
  mean /= runs * run;
  f64 variance = 0;
  EACH_OF_SET(const f64 distance = x[i] - mean; variance += distance * distance)
  TEAM_REDUCE(memory, variance, PLUS);
  variance /= runs * run;
  if (has_statistics && member == 0 && task < tasks) { statistics[2 * task] = mean; statistics[2 * task + 1] = variance; }
  const Scale scale = scale_for(mean, variance, epsilon);
#define WRITE_EACH(NORMALIZED) EACH_OF_SET(out[i] = NORMALIZED(scale, x[i]) * WEIGHT + (has_bias ? bias[c] : 0))
  if (scale.fits_f32) WRITE_EACH(normalized_in_f32) else WRITE_EACH(normalized_in_f64)
)";

constexpr std::string_view norm_gradient_kernel = R"(
  FIND_SET;
  const Scale scale = SCALE_OF(MIN(task, tasks - 1));
  f64 level = 0, slope = 0;
  EACH_OF_SET(const f64 pull = gradient[i] * WEIGHT; level += pull; slope += pull * normalized(scale, x[i]))
  TEAM_REDUCE(memory, level, PLUS);
  TEAM_REDUCE(memory, slope, PLUS);
  const f32 mean_level = centered ? (f32)(level / (runs * run)) : 0, mean_slope = (f32)(slope / (runs * run));
  EACH_OF_SET(out[i] = scaled(scale, gradient[i] * WEIGHT - mean_level - normalized(scale, x[i]) * mean_slope))
)";

// A team for each channel.
constexpr std::string_view parameter_gradient_kernel = R"(
  SHARED f64 memory[GROUP_SIZE];
  JOIN_TEAM;
  f64 of_weight = 0, of_bias = 0;
  for (i64 k = member; task < tasks && k < batch * positions; k += team) {
    const i64 sample = k / positions;
    const i64 i = (sample * channels + task) * positions + k % positions;
    const i64 set = across_batch ? task : sample * groups + task / (channels / groups);
    const Scale scale = SCALE_OF(set);
    of_weight += (f64)gradient[i] * normalized(scale, x[i]);
    of_bias += gradient[i];
  }
  TEAM_REDUCE(memory, of_weight, PLUS);
  TEAM_REDUCE(memory, of_bias, PLUS);
  if (member != 0 || task >= tasks) return;
  if (has_weight_out) weight_out[task] = (f32)of_weight;
  if (has_bias_out) bias_out[task] = (f32)of_bias;
)";

/// Declares `name` and `has_name`.
void declare_optional(Launch& launch, const char* type, const char* name, const void* address) {
  launch.pointer(type, name, address).integer(fmt::format("has_{}", name), address != nullptr ? 1 : 0);
}

Extent rows_at(const float* first, const ReductionDims& dims) {
  return {first, dims.outer * dims.length * dims.inner, DType::f32};
}
Extent elements_at(const float* first, const Normalization& norm) {
  return {first, norm.sets() * norm.set_size(), DType::f32};
}
Extent channels_at(const float* first, const Normalization& norm) { return {first, norm.channels, DType::f32}; }

class GpuNormalization final : public NormalizationKernels {
 public:
  explicit GpuNormalization(GpuBackend& backend) : backend_(backend) {}

  // Longer rows are better spread over the device by the reference's reductions, whose chains of roundings also stay
  // short.
  bool takes_softmax(const ReductionDims& dims) const override { return dims.length <= 256 * team_for(dims).size; }

  void softmax(SoftmaxKind kind, const ReductionDims& dims, const float* x, float* out) const override {
    Launch launch(backend_);
    run_rows(launch.header("{}", softmax_terms), kind, dims, x, out, softmax_kernel);
    backend_.index_checks().propagate({rows_at(x, dims)}, rows_at(out, dims));
  }

  void softmax_backward(SoftmaxKind kind, const ReductionDims& dims, const float* result, const float* gradient,
                        float* out) const override {
    Launch launch(backend_);
    launch.element(DType::f32, "bound", to_bits(dominance_bound(kind), DType::f32));
    run_rows(launch.pointer("f32", "gradient", gradient), kind, dims, result, out, softmax_gradient_kernel);
    backend_.index_checks().propagate({rows_at(result, dims), rows_at(gradient, dims)}, rows_at(out, dims));
  }

  void normalize(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                 float* out) const override {
    Launch launch = over_sets(norm, inputs, statistics);
    declare_optional(launch, "f32", "bias", inputs.bias);
    launch.pointer("f32", "out", out).run(norm.sets(), Team::to_reduce(norm.set_size(), 1, 8), norm_kernel);
    const Extent x = elements_at(inputs.x, norm);
    IndexChecks& checks = backend_.index_checks();
    checks.propagate({x}, {statistics, 2 * norm.sets(), DType::f64});
    checks.propagate({x, channels_at(inputs.weight, norm), channels_at(inputs.bias, norm)}, elements_at(out, norm));
  }

  void normalize_backward(const Normalization& norm, const NormalizationInputs& inputs, const SetStatistics* statistics,
                          const float* gradient, const NormalizationGradients& out) const override {
    const Extent x = elements_at(inputs.x, norm);
    const Extent incoming = elements_at(gradient, norm);
    IndexChecks& checks = backend_.index_checks();
    if (out.x != nullptr) {
      over_sets(norm, inputs, statistics)
          .pointer("f32", "gradient", gradient)
          .pointer("f32", "out", out.x)
          .run(norm.sets(), Team::to_reduce(norm.set_size(), 1, 8), norm_gradient_kernel);
      checks.propagate({x, incoming, channels_at(inputs.weight, norm)}, elements_at(out.x, norm));
    }
    if (out.weight == nullptr && out.bias == nullptr) return;
    Launch launch = over_sets(norm, inputs, statistics);
    declare_optional(launch, "f32", "weight_out", out.weight);
    declare_optional(launch, "f32", "bias_out", out.bias);
    launch.pointer("f32", "gradient", gradient)
        .integer("batch", norm.batch)
        .integer("across_batch", norm.across_batch ? 1 : 0);
    // Eight channels abreast still fill a sector of memory, and leave the teams larger.
    const std::int64_t abreast = norm.positions == 1 ? std::min<std::int64_t>(norm.channels, 8) : 1;
    launch.run(norm.channels, Team::to_reduce(norm.batch * norm.positions, abreast, 8), parameter_gradient_kernel);
    checks.propagate({x, incoming}, channels_at(out.weight, norm));
    checks.propagate({incoming}, channels_at(out.bias, norm));
  }

 private:
  static Team team_for(const ReductionDims& dims) { return Team::to_reduce(dims.length, dims.inner, 8); }

  static void run_rows(Launch& launch, SoftmaxKind kind, const ReductionDims& dims, const float* x, float* out,
                       std::string_view body) {
    launch.define("FIND_ROW", softmax_row).pointer("f32", "x", x).pointer("f32", "out", out);
    launch.define("IS_LOG", kind == SoftmaxKind::log ? 1 : 0).integer("is_quiet", kind == SoftmaxKind::quiet ? 1 : 0);
    launch.integer("axis_length", dims.length).integer("inner", dims.inner);
    launch.run(dims.outer * dims.inner, team_for(dims), body);
  }

  Launch over_sets(const Normalization& norm, const NormalizationInputs& inputs,
                   const SetStatistics* statistics) const {
    Launch launch(backend_);
    const std::int64_t runs = norm.across_batch ? norm.batch : 1;
    launch.header("{}", norm_scale).define("FIND_SET", norm_set).pointer("f32", "x", inputs.x);
    declare_optional(launch, "f32", "weight", inputs.weight);
    declare_optional(launch, "f64", "statistics", statistics);
    launch.integer("runs", runs).integer("run", norm.set_size() / runs).integer("groups", norm.groups);
    launch.integer("channels", norm.channels)
        .integer("positions", norm.positions)
        .integer("centered", norm.centered ? 1 : 0);
    launch.element(DType::f64, "epsilon", to_bits(norm.epsilon, DType::f64));
    return launch;
  }

  GpuBackend& backend_;
};

}  // namespace

const NormalizationKernels* new_normalization_kernels(GpuBackend& backend) { return new GpuNormalization(backend); }

}  // namespace kiln::detail::gpu
