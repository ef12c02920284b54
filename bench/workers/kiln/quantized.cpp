#include "workers/kiln/tasks.h"
#include "workers/values.h"

namespace bench {

Task kiln_quantized_products(const Job& job) {
  const kiln::Scheme scheme = job.operation == "Q8_0" ? kiln::Scheme::q8_0() : kiln::Scheme::q4_0();
  const kiln::Tensor<2> exact = to_kiln(job, 1).as<2>();
  // Each is quantized anew, since copies would share their memory.
  std::vector<kiln::Tensor<2>> weights(job.setting);
  for (kiln::Tensor<2>& weight : weights) weight = quantize(exact, scheme).eval();

  Task task = kiln_task([weights, x = to_kiln(job, 0).as<2>()] {
    kiln::Tensor<2> product;
    for (const kiln::Tensor<2>& weight : weights) product = linear(x, weight).eval();
    return product;
  });
  task.fingerprint = fingerprint_of(dequantize(weights.back()).to_vector<float>());
  return task;
}

}  // namespace bench
