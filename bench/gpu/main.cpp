// Kiln's side of the GPU benchmarks, which scripts/benchmarks/gpu.py drives.
//
// Usage: kiln_gpu_bench DEVICE OPERANDS RESULTS
// It saves each workload's result, and prints an empty line. It then answers each line "WORKLOAD CALLS" with the
// seconds that one call took.
#include <kiln/kiln.h>

#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

using namespace kiln;
using Workloads = std::map<std::string, std::function<AnyTensor()>>;

/// The mean loss of the batches.
AnyTensor train_epoch(const Tensor<2, Int>& images, const Tensor<1, Int>& labels, const Tensor<1, Int>& order,
                      const std::vector<AnyTensor>& initial) {
  std::vector<AnyTensor> leaves;
  leaves.reserve(initial.size());
  for (const AnyTensor& parameter : initial) leaves.push_back(parameter.require_grad());
  AdamW optimizer(leaves, {.learning_rate = 1e-3});
  const std::vector<Tensor<1, Int>> batches = split(order, 128, 0);
  Tensor<0> total = scalar(0.0);
  for (const Tensor<1, Int>& batch : batches) {
    Tensor<2> x = take(images, 0, batch).to<Float>() / 255;
    for (std::size_t i = 0; i < leaves.size(); i += 2) {
      x = linear(i == 0 ? x : relu(x), leaves[i].as<2>(), leaves[i + 1].as<1>());
    }
    const Tensor<0> loss = cross_entropy(x, take(labels, 0, batch));
    optimizer.step(backward(loss));
    total = (total + loss.detach()).eval();
  }
  for (const AnyTensor& leaf : leaves) leaf.eval();
  return total / batches.size();
}

Workloads workloads_over(const TensorFile& file) {
  const auto get = [&](const std::string& name) { return file.at(name).to(default_device()); };
  const auto a = get("a").as<1>();
  const auto b = get("b").as<1>();
  const auto c = get("c").as<1>();
  const auto rows = get("rows").as<2>();
  const auto square_matrix = get("square").as<2>();
  std::vector<AnyTensor> initial(6);
  for (std::size_t i = 0; i < initial.size(); ++i) initial[i] = get("parameter" + std::to_string(i));
  return {
      {"relu_chain", [=] { return relu(a * b + c) * 0.5 - a; }},
      {"gelu_by_hand", [=] { return 0.5 * a * (1 + tanh(0.7978845608 * (a + 0.044715 * a * a * a))); }},
      {"squared_distance", [=] { return sum(square(a - b)); }},
      {"softmax", [=] { return softmax(rows, 1); }},
      {"layer_norm", [=] { return layer_norm(rows, rows.slice(0), rows.slice(1)); }},
      {"matmul", [=] { return matmul(square_matrix, square_matrix); }},
      {"mlp_epoch",
       [images = get("images").as<2, Int>(), labels = get("labels").as<1, Int>(), order = get("order").as<1, Int>(),
        initial] { return train_epoch(images, labels, order, initial); }},
  };
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw ValueError("usage: kiln_gpu_bench DEVICE OPERANDS RESULTS");
  set_default_device(Device::parse(argv[1]));
  const Workloads workloads = workloads_over(load(argv[2]));
  NamedTensors results;
  results.reserve(workloads.size());
  for (const auto& [name, compute] : workloads) results.emplace_back(name, compute().to(Device::cpu()));
  save(argv[3], results);
  std::cout << '\n' << std::flush;

  std::string name;
  for (int calls = 0; std::cin >> name >> calls;) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) workloads.at(name)().eval();
    synchronize(default_device());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() / calls << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
