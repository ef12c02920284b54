// The models, as the examples have them.
#include "models/gpt2.h"
#include "models/llama.h"
#include "models/minilm.h"
#include "models/resnet.h"
#include "workers/kiln/tasks.h"
#include "workers/values.h"

namespace bench {
namespace {

using namespace kiln;

template <class Model>
Task language_model_task(const Job& job, std::shared_ptr<const Model> model, models::Cache empty_cache) {
  const Tensor<1, Int> tokens = to_kiln(job, 0).as<1, Int>();
  const auto cache = std::make_shared<models::Cache>(std::move(empty_cache));
  const std::int64_t known = job.setting;
  if (known > 0) model->next_logits(tokens.narrow(0, 0, known), *cache).eval();

  const auto run = [=, stride = known > 0 ? 1 : tokens.size()] {
    Tensor<1> logits;
    cache->truncate(known);
    for (std::int64_t i = known; i < tokens.size(); i += stride) {
      logits = model->next_logits(tokens.narrow(0, i, stride), *cache).eval();
    }
    return logits;
  };
  return {.run = run, .result = [run] { return centered_logits(run().template to_vector<float>()); }};
}

Task kiln_gpt2(const Job& job) {
  const auto model = std::make_shared<const models::Gpt2>(job.path, models::Gpt2Options{.scheme = Scheme::q8_0()});
  return language_model_task(job, model, model->new_cache(job.operands[0].shape[0]));
}

Task kiln_llama(const Job& job) {
  const auto model = std::make_shared<const models::Llama>(job.path);
  return language_model_task(job, model, model->new_cache());
}

Task kiln_minilm(const Job& job) {
  return kiln_task([model = std::make_shared<models::MiniLm>(job.path), tokens = to_kiln(job, 0).as<2, Int>()] {
    return model->hidden_states(tokens);
  });
}

Task kiln_resnet(const Job& job) {
  return kiln_task([model = std::make_shared<models::ResNet>(job.path), image = to_kiln(job, 0).as<4>()] {
    return (*model)(image);
  });
}

}  // namespace

Operations kiln_models() {
  return {{"gpt2", kiln_gpt2}, {"llama", kiln_llama}, {"minilm", kiln_minilm}, {"resnet", kiln_resnet}};
}

}  // namespace bench
