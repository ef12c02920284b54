// The GPU's norms. A team of threads takes one set of elements, and finds it in cache on each pass after the first.
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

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

// Each team sums the gradients of the weight and the bias of one channel.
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

Extent elements_at(const void* first, const Normalization& norm) {
  return {first, norm.sets() * norm.set_size(), DType::f32};
}
Extent channels_at(const void* first, const Normalization& norm) { return {first, norm.channels, DType::f32}; }

/// A launch with the arguments that all three kernels take.
Launch over_sets(GpuBackend& backend, const Normalization& norm, const Array& x, const Array& weight,
                 const SetStatistics* statistics) {
  Launch launch(backend);
  const std::int64_t runs = norm.across_batch ? norm.batch : 1;
  launch.header("{}", norm_scale).define("FIND_SET", norm_set).pointer("f32", "x", first_element(x));
  declare_optional(launch, "f32", "weight", first_element(weight));
  declare_optional(launch, "f64", "statistics", statistics);
  launch.integer("runs", runs).integer("run", norm.set_size() / runs).integer("groups", norm.groups);
  launch.integer("channels", norm.channels)
      .integer("positions", norm.positions)
      .integer("centered", norm.centered ? 1 : 0);
  launch.element(DType::f64, "epsilon", to_bits(norm.epsilon, DType::f64));
  return launch;
}

}  // namespace

// The kernels keep their statistics in f64.
bool GpuBackend::supports(const Normalization& problem) const {
  return problem.dtype == DType::f32 && driver_->has_f64();
}

void GpuBackend::normalization(const Normalization& problem, const Array& x, const Array& weight, const Array& bias,
                               SetStatistics* statistics, float* out) {
  Launch launch = over_sets(*this, problem, x, weight, statistics);
  declare_optional(launch, "f32", "bias", first_element(bias));
  launch.pointer("f32", "out", out).run(problem.sets(), Team::to_reduce(problem.set_size(), 1, 8), norm_kernel);
  const Extent input = elements_at(first_element(x), problem);
  index_checks_.propagate({input}, {statistics, 2 * problem.sets(), DType::f64});
  index_checks_.propagate(
      {input, channels_at(first_element(weight), problem), channels_at(first_element(bias), problem)},
      elements_at(out, problem));
}

void GpuBackend::normalization_backward(const Normalization& problem, const Array& x, const Array& weight,
                                        const SetStatistics* statistics, const Array& gradient,
                                        const NormalizationGradients& out) {
  const Extent input = elements_at(first_element(x), problem);
  const Extent incoming = elements_at(first_element(gradient), problem);
  if (out.x != nullptr) {
    over_sets(*this, problem, x, weight, statistics)
        .pointer("f32", "gradient", first_element(gradient))
        .pointer("f32", "out", out.x)
        .run(problem.sets(), Team::to_reduce(problem.set_size(), 1, 8), norm_gradient_kernel);
    index_checks_.propagate({input, incoming, channels_at(first_element(weight), problem)},
                            elements_at(out.x, problem));
  }
  if (out.weight == nullptr && out.bias == nullptr) return;
  Launch launch = over_sets(*this, problem, x, weight, statistics);
  declare_optional(launch, "f32", "weight_out", out.weight);
  declare_optional(launch, "f32", "bias_out", out.bias);
  launch.pointer("f32", "gradient", first_element(gradient))
      .integer("batch", problem.batch)
      .integer("across_batch", problem.across_batch ? 1 : 0);
  // Reading eight adjacent channels together still fills a sector of memory, and leaves the teams larger.
  const std::int64_t adjacent = problem.positions == 1 ? std::min<std::int64_t>(problem.channels, 8) : 1;
  launch.run(problem.channels, Team::to_reduce(problem.batch * problem.positions, adjacent, 8),
             parameter_gradient_kernel);
  index_checks_.propagate({input, incoming}, channels_at(out.weight, problem));
  index_checks_.propagate({incoming}, channels_at(out.bias, problem));
}

}  // namespace kiln::detail::gpu
