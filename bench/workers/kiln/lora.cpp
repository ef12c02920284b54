// A step of LoRA on a pretrained Llama, as the example takes it.
#include <kiln/nn.h>

#include <memory>

#include "models/llama.h"
#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

std::shared_ptr<const models::Llama> adapted_llama(const Job& job) {
  // As in PyTorch, the weights are held in the precision of the products. The file has them in bf16.
  const models::LlamaOptions options = {.keep_dtypes = job.autocast, .join = false};
  const auto model = std::make_shared<models::Llama>(job.path, options);
  const std::vector<AnyTensor> starts = {to_kiln(job, 2), to_kiln(job, 3)};
  const std::int64_t rank = starts[0].dim(0);
  nn::add_lora(*model, {.rank = rank,
                        .alpha = 2 * static_cast<double>(rank),
                        .targets = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}});
  const NoGrad writing;
  for (const auto& [name, leaf] : nn::parameters(*model)) {
    if (name.ends_with("lora_A.weight")) leaf.assign(leaf.shape() == starts[0].shape() ? starts[0] : starts[1]);
  }
  return model;
}

}  // namespace

Task kiln_lora(const Job& job) {
  const std::shared_ptr<const models::Llama> model = adapted_llama(job);
  const NamedTensors parameters = nn::parameters(*model);
  Task task =
      kiln_task([model, parameters, tokens = to_kiln(job, 0).as<2, Int>(), targets = to_kiln(job, 1).as<2, Int>(),
                 optimizer = std::make_shared<AdamW>(parameters, AdamWOptions{.learning_rate = 1e-4})] {
        const Tensor<0> loss = cross_entropy((*model)(tokens).flatten<0, 1>(), targets.flatten());
        optimizer->step(backward(loss));
        for (const auto& [name, leaf] : parameters) leaf.eval();
        return loss;
      });
  task.run();
  return task;
}

Task kiln_lora_from_loading(const Job& job) {
  return {.run = [job] { kiln_lora(job).run(); }, .result = [job] { return kiln_lora(job).result(); }};
}

}  // namespace bench
