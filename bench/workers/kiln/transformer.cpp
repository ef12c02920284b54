// A training step of a small causal language model.
#include <memory>

#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

class Transformer {
 public:
  explicit Transformer(const Job& job) : heads_(job.setting) {
    constexpr std::size_t first = 2;  // The tokens and the targets come before.
    const auto next = [&] { return parameters_.emplace_back(to_kiln(job, first + parameters_.size()).require_grad()); };
    const auto next_linear = [&] { return Linear{next().as<2>(), next().as<1>()}; };
    const auto next_norm = [&] { return Norm{next().as<1>(), next().as<1>()}; };
    token_embedding_ = next().as<2>();
    position_embedding_ = next().as<2>();
    output_ = next().as<2>();
    while (first + parameters_.size() + 2 < job.operands.size()) {
      blocks_.push_back({next_norm(), next_linear(), next_linear(), next_norm(), next_linear(), next_linear()});
    }
    final_norm_ = next_norm();
  }

  const std::vector<AnyTensor>& parameters() const { return parameters_; }

  Tensor<3> logits(const Tensor<2, Int>& tokens) const {
    Tensor<3> x = embedding(tokens, token_embedding_) + position_embedding_;
    for (const Block& block : blocks_) {
      const Tensor<5> parts = rearrange<"batch token (part head size) -> part batch head token size">(
          block.attention_input(block.attention_norm(x)), {{"part", 3}, {"head", heads_}});
      const Tensor<4> heads = attention(parts.slice(0), parts.slice(1), parts.slice(2), {.causal = true});
      x = x + block.attention_output(rearrange<"batch head token size -> batch token (head size)">(heads));
      x = x + block.mlp_output(gelu(block.mlp_input(block.mlp_norm(x))));
    }
    return linear(final_norm_(x), output_);
  }

 private:
  struct Linear {
    Tensor<3> operator()(const Tensor<3>& x) const { return linear(x, weight, bias); }

    Tensor<2> weight;
    Tensor<1> bias;
  };

  struct Norm {
    Tensor<3> operator()(const Tensor<3>& x) const { return layer_norm(x, weight, bias); }

    Tensor<1> weight;
    Tensor<1> bias;
  };

  struct Block {
    Norm attention_norm;
    Linear attention_input;
    Linear attention_output;
    Norm mlp_norm;
    Linear mlp_input;
    Linear mlp_output;
  };

  std::int64_t heads_;
  std::vector<AnyTensor> parameters_;
  Tensor<2> token_embedding_;
  Tensor<2> position_embedding_;
  Tensor<2> output_;
  std::vector<Block> blocks_;
  Norm final_norm_;
};

}  // namespace

Task kiln_transformer(const Job& job) {
  const Transformer model(job);
  Task task = kiln_task([model, optimizer = std::make_shared<AdamW>(model.parameters()),
                         tokens = to_kiln(job, 0).as<2, Int>(), targets = to_kiln(job, 1).as<2, Int>()] {
    const Tensor<0> loss = cross_entropy(model.logits(tokens).flatten<0, 1>(), targets.flatten());
    optimizer->step(backward(loss));
    for (const AnyTensor& parameter : model.parameters()) parameter.eval();
    return loss;
  });
  task.run();
  task.run();
  return task;
}

}  // namespace bench
