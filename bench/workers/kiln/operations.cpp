// Single operations and short expressions.
#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

AnyTensor channels_first(const AnyTensor& images) { return images.permute(Axes{0, 3, 1, 2}); }

// The operands of a job. Those of another kind than `K` are integers, such as indices.
template <Kind K>
struct KilnInputs {
  explicit KilnInputs(const Job& job) : setting(job.setting), tensors(job.operands.size()), others(tensors.size()) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      AnyTensor x = to_kiln(job, i);
      const bool is_gradient = job.gradients && i + 1 == tensors.size();
      const bool tracked = job.gradients && !is_gradient;
      // The images and the gradient of the result are then views of tensors that are stored in that order.
      const bool permuted = job.variant == "channels last" && (i == 0 || is_gradient);
      if (permuted) x = x.permute(Axes{0, 2, 3, 1}).clone().eval();
      if (x.kind() == K) {
        if (tracked) x = leaves.emplace_back(x.require_grad());
        tensors[i] = (permuted ? channels_first(x) : x).as<dynamic, K>();
      } else {
        others[i] = x.as<dynamic, Int>();
      }
    }
  }

  const Tensor<dynamic, K>& operator[](std::size_t i) const { return tensors[i]; }
  const Tensor<dynamic, Int>& whole(std::size_t i) const { return others[i]; }

  std::int64_t setting;
  std::vector<Tensor<dynamic, K>> tensors;
  std::vector<Tensor<dynamic, Int>> others;
  std::vector<AnyTensor> leaves;
};

template <Kind K>
using KilnFunction = std::function<AnyTensor(const KilnInputs<K>&)>;

template <Kind K>
Operations::mapped_type on(const KilnFunction<K>& function) {
  return [function](const Job& job) {
    const KilnInputs<K> in(job);
    if (!job.gradients) return kiln_task([=] { return function(in); });
    return kiln_task([=, permuted = job.variant == "channels last"] {
      const AnyTensor gradient = first_gradient(function(in), in.tensors.back(), in.leaves);
      return permuted ? channels_first(gradient) : gradient;
    });
  };
}

Operations::mapped_type on_numbers(const auto& function) {
  return [floats = on<Float>(function), integers = on<Int>(function)](const Job& job) {
    return job.operands[0].type < Type::i64 ? floats(job) : integers(job);
  };
}

// The indices are part of the work, although only the values are checked.
AnyTensor sorted_values(const auto& result) {
  result.indices.eval();
  return result.values;
}

Task kiln_add_and_read(const Job& job) {
  const Tensor<2> a = to_kiln(job, 0).as<2>();
  const Tensor<2> b = to_kiln(job, 1).as<2>();
  return {.run = [a, b] { [[maybe_unused]] const volatile double element = (a + b)(0, 0); },
          .result = [a, b] { return (a + b).to_vector<float>(); }};
}

// The first `setting` operands are written before each call, which drops their packed copies.
Task kiln_matmul(const Job& job) {
  if (job.setting == 0) return on_numbers([](const auto& in) { return matmul(in[0], in[1]); })(job);
  const Tensor<2> a = to_kiln(job, 0).as<2>();
  const Tensor<2> b = to_kiln(job, 1).as<2>();
  return kiln_task([a, b, both = job.setting == 2, of_a = double(a(0, 0)), of_b = double(b(0, 0))] {
    a(0, 0) = of_a;
    if (both) b(0, 0) = of_b;
    return matmul(a, b);
  });
}

}  // namespace

Operations kiln_operations() {
  using In = const KilnInputs<Float>&;
  return {
      {"add_and_read", kiln_add_and_read},
      {"add", on_numbers([](const auto& in) { return in[0] + in[1]; })},
      {"multiply", on_numbers([](const auto& in) { return in[0] * in[1]; })},
      {"maximum", on_numbers([](const auto& in) { return maximum(in[0], in[1]); })},
      {"less", on_numbers([](const auto& in) { return in[0] < in[1]; })},
      {"where", on_numbers([](const auto& in) { return where(in[0] < in[1], in[0], in[1]); })},
      {"copy", on_numbers([](const auto& in) { return in[0].contiguous(); })},
      {"to_f32", on_numbers([](const auto& in) { return in[0].template to<Float>(DType::f32); })},
      {"sum_all", on_numbers([](const auto& in) { return sum(in[0]); })},
      {"sum", on_numbers([](const auto& in) { return sum(in[0], in.setting); })},
      {"max", on_numbers([](const auto& in) { return max(in[0], in.setting); })},
      {"argmax", on_numbers([](const auto& in) { return argmax(in[0], in.setting); })},
      {"cumsum", on_numbers([](const auto& in) { return cumsum(in[0], in.setting); })},
      {"cat", on_numbers([](const auto& in) { return cat({in[0], in[1]}, in.setting); })},
      {"sort", on_numbers([](const auto& in) { return sorted_values(sort(in[0])); })},
      {"matmul", kiln_matmul},
      {"exp", on<Float>([](In in) { return exp(in[0]); })},
      {"log", on<Float>([](In in) { return log(in[0]); })},
      {"sqrt", on<Float>([](In in) { return sqrt(in[0]); })},
      {"rsqrt", on<Float>([](In in) { return rsqrt(in[0]); })},
      {"sin", on<Float>([](In in) { return sin(in[0]); })},
      {"cos", on<Float>([](In in) { return cos(in[0]); })},
      {"tanh", on<Float>([](In in) { return tanh(in[0]); })},
      {"erf", on<Float>([](In in) { return erf(in[0]); })},
      {"sigmoid", on<Float>([](In in) { return sigmoid(in[0]); })},
      {"relu", on<Float>([](In in) { return relu(in[0]); })},
      {"gelu", on<Float>([](In in) { return gelu(in[0]); })},
      {"silu", on<Float>([](In in) { return silu(in[0]); })},
      {"floor", on<Float>([](In in) { return floor(in[0]); })},
      {"divide", on<Float>([](In in) { return in[0] / in[1]; })},
      {"pow", on<Float>([](In in) { return pow(in[0], in[1]); })},
      {"atan2", on<Float>([](In in) { return atan2(in[0], in[1]); })},
      {"tan", on<Float>([](In in) { return tan(in[0]); })},
      {"log1p", on<Float>([](In in) { return log1p(in[0]); })},
      {"to_f16", on<Float>([](In in) { return in[0].to(DType::f16); })},
      {"to_i32", on<Float>([](In in) { return in[0].to<Int>(DType::i32); })},
      {"relu_chain", on<Float>([](In in) { return relu(in[0] * in[1] + in[2]) * 0.5 - in[0]; })},
      {"gelu_by_hand", on<Float>([](In in) {
         return 0.5 * in[0] * (1 + tanh(0.7978845608 * (in[0] + 0.044715 * in[0] * in[0] * in[0])));
       })},
      {"squared_distance", on<Float>([](In in) { return sum(square(in[0] - in[1])); })},
      {"normalize_image",
       on<Float>([](In in) { return ((in.whole(0).to<Float>() / 255 - in[1]) / in[2]).contiguous(); })},
      {"var", on<Float>([](In in) { return var(in[0], in.setting, {.correction = 1}); })},
      {"norm", on<Float>([](In in) { return norm(in[0], in.setting); })},
      {"softmax", on<Float>([](In in) { return softmax(in[0], in.setting); })},
      {"rfft", on<Float>([](In in) { return as_real(fft::rfft(in[0])); })},
      {"resize", on<Int>([](const KilnInputs<Int>& in) {
         return interpolate(in[0], {.size = in.setting, .mode = Interpolation::bilinear, .antialias = true});
       })},
      {"layer_norm", on<Float>([](In in) { return layer_norm(in[0], in[1], in[2]); })},
      {"topk", on<Float>([](In in) { return sorted_values(topk(in[0], in.setting)); })},
      {"take", on<Float>([](In in) { return take(in[0], 0, in.whole(1)); })},
      {"index_add", on<Float>([](In in) { return index_add(in[0], 0, in.whole(1), in[2]); })},
      {"attention", on<Float>([](In in) { return attention(in[0], in[1], in[2]); })},
      {"max_pool2d",
       on<Float>([](In in) { return max_pool2d(in[0], in.setting, {.stride = 2, .padding = (in.setting - 1) / 2}); })},
      {"avg_pool2d",
       on<Float>([](In in) { return avg_pool2d(in[0], in.setting, {.stride = 2, .padding = (in.setting - 1) / 2}); })},
      {"conv2d", on<Float>([](In in) {
         return conv2d(in[0], in[1],
                       {.stride = in.setting, .padding = in[1].dim(2) / 2, .groups = in[0].dim(1) / in[1].dim(1)});
       })},
  };
}

}  // namespace bench
