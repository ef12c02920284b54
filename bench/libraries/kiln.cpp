// The workloads in Kiln, through its public interface alone.
#include <kiln/kiln.h>

#include "compiler.h"
#include "library.h"

namespace bench {
namespace {

using namespace kiln;

constexpr const char* kiln_program = R"(
#include <kiln/kiln.h>
#include <iostream>
int main() {
  auto x = kiln::randn({32, 8});
  auto w = kiln::randn({8, 4}).require_grad();
  auto loss = mean(square(relu(matmul(x, w)) - 1));
  std::cout << backward(loss)[w] << '\n';
})";

template <int Rank, class T>
auto to_kiln(const ArrayOf<T>& array) {
  return from_span(array.values, Shape(array.shape)).template as<Rank>();
}

Task evaluation(const auto& compute) {
  return {.run = [compute] { compute().eval(); },
          .result = [compute] { return compute().template to_vector<float>(); }};
}

Tensor<dynamic> apply(const Call& call, const std::vector<Tensor<dynamic>>& in, const Tensor<1, Int>& indices) {
  switch (call.operation) {
    case Call::Operation::softmax:
      return softmax(in[0], -1);
    case Call::Operation::layer_norm:
      return layer_norm(in[0], in[1], in[2]);
    case Call::Operation::sort:
      return sort(in[0]).values;
    case Call::Operation::top_10:
      return topk(in[0], 10).values;
    case Call::Operation::transposed_copy:
      return in[0].transpose().contiguous();
    case Call::Operation::attention:
      return attention(in[0], in[1], in[2]);
    case Call::Operation::conv2d:
      return conv2d(in[0], in[1],
                    {.stride = call.stride, .padding = in[1].dim(2) / 2, .groups = in[0].dim(1) / in[1].dim(1)});
    case Call::Operation::max_pool2d:
      return max_pool2d(in[0], 2);
    case Call::Operation::take:
      return take(in[0], 0, indices);
    case Call::Operation::index_add:
      break;
  }
  return index_add(in[0], 0, indices, in[1]);
}

Tensor<dynamic> run_layers(Tensor<dynamic> x, const std::vector<Tensor<dynamic>>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); i += 2) {
    if (parameters[i].rank() == 4) {
      x = max_pool2d(relu(conv2d(x, parameters[i], parameters[i + 1], {.padding = 1})), 2);
      continue;
    }
    x = linear(x.rank() > 2 ? x.reshape(Shape{x.dim(0), -1}) : x, parameters[i], parameters[i + 1]);
    if (i + 2 < parameters.size()) x = relu(x);
  }
  return x;
}

class Kiln final : public Library {
 public:
  std::string name() const override { return "Kiln"; }
  std::string version() const override { return KILN_BENCH_VERSION; }
  void set_thread_count(int count) const override { kiln::set_thread_count(count); }

  Task add_and_read(const Array& left, const Array& right) const override {
    const Tensor<2> a = to_kiln<2>(left);
    const Tensor<2> b = to_kiln<2>(right);
    return {.run = [a, b] { [[maybe_unused]] const volatile double element = (a + b)(0, 0); },
            .result = [a, b] { return (a + b).to_vector<float>(); }};
  }

  Task relu_chain(const Array& first, const Array& second, const Array& third) const override {
    return evaluation(
        [a = to_kiln<1>(first), b = to_kiln<1>(second), c = to_kiln<1>(third)] { return relu(a * b + c) * 0.5 - a; });
  }

  Task gelu_by_hand(const Array& input) const override {
    return evaluation(
        [x = to_kiln<1>(input)] { return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x))); });
  }

  Task squared_distance(const Array& left, const Array& right) const override {
    return evaluation([a = to_kiln<1>(left), b = to_kiln<1>(right)] { return sum(square(a - b)); });
  }

  Task matrix_product(const Array& left, const Array& right) const override {
    return evaluation([a = to_kiln<2>(left), b = to_kiln<2>(right)] { return matmul(a, b); });
  }

  Task operation(const Call& call) const override {
    const bool differentiates = !call.gradient.values.empty();
    std::vector<Tensor<dynamic>> inputs;
    inputs.reserve(call.inputs.size());
    for (const Array& input : call.inputs) {
      inputs.push_back(differentiates ? to_kiln<dynamic>(input).require_grad() : to_kiln<dynamic>(input));
    }
    return evaluation([inputs, settings = Call{.operation = call.operation, .inputs = {}, .stride = call.stride},
                       indices = call.indices.values.empty() ? Tensor<1, Int>() : to_kiln<1>(call.indices),
                       gradient = differentiates ? to_kiln<dynamic>(call.gradient) : Tensor<dynamic>()] {
      const Tensor<dynamic> result = apply(settings, inputs, indices).eval();
      return gradient.has_value() ? backward(result, gradient)[inputs[0]] : result;
    });
  }

  Task train_epoch(const Training& training) const override {
    std::vector<Tensor<dynamic>> initial;
    initial.reserve(training.parameters.size());
    for (const Array& parameter : training.parameters) initial.push_back(to_kiln<dynamic>(parameter));

    return evaluation([initial, images = to_kiln<dynamic>(training.images), labels = to_kiln<1>(training.labels),
                       order = to_kiln<1>(training.order), batch_size = training.batch_size] {
      std::vector<Tensor<dynamic>> parameters = initial;
      for (Tensor<dynamic>& parameter : parameters) parameter = parameter.require_grad();
      AdamW optimizer(std::vector<AnyTensor>(parameters.begin(), parameters.end()));

      double total_loss = 0;
      int steps = 0;
      for (std::int64_t start = 0; start < order.size(); start += batch_size, ++steps) {
        const Tensor<1, Int> batch = order.slice(Range{start, start + batch_size});
        const Tensor<dynamic> x = run_layers(take(images, 0, batch).to<Float>() / 255, parameters);
        const Tensor<0> loss = cross_entropy(x, take(labels, 0, batch));
        optimizer.step(backward(loss));
        total_loss += loss.item<double>();
      }
      for (const Tensor<dynamic>& parameter : parameters) parameter.eval();
      return scalar(total_loss / steps);
    });
  }

  Task compile_program() const override { return compilation(kiln_program, {KILN_BENCH_INCLUDE}); }
};

}  // namespace

std::unique_ptr<Library> make_kiln() { return std::make_unique<Kiln>(); }

}  // namespace bench
