// The job "lora" is a step of AdamW, at a rate of 1e-4, on adapters for all the projections in the layers of a Llama.
// Its operands are the tokens, the targets, and the first values of `lora_A` for the two widths of input. Preparing it
// takes a step, so that the result, which is the loss of the second, depends on the gradients and on the optimizer.
//
// The job "lora from loading" prepares nothing. Each run loads the model and takes two steps.
#include "rows/row.h"

namespace bench {
namespace {

Row with_loading_memory(Row row) {
  row.name += ": peak memory";
  row.job.operation = "lora from loading";
  row.goals = {{.peers = {{"PyTorch"}}, .each = 1}};
  row.measure = Measure::bytes;
  return row;
}

}  // namespace

std::vector<Row> lora_rows(const std::filesystem::path& models) {
  constexpr std::int64_t rank = 8;
  const Operand tokens = {{2, 128}, Type::i64, Fill::whole, 49152};
  const Row exact = {.name = "LoRA step, SmolLM2-135M, 2x128 tokens",
                     .group = "",
                     .job = {.operation = "lora",
                             .operands = {tokens,
                                          tokens,
                                          {.shape = {rank, 576}, .scale = 0.024F},
                                          {.shape = {rank, 1536}, .scale = 0.015F}},
                             .path = models / "HuggingFaceTB/SmolLM2-135M"},
                     .goals = {{.peers = {{"PyTorch"}, {"torch.compile"}}, .each = 1.5}},
                     .tolerance = 1e-4,
                     .threads = Threads::most};
  // PyTorch rounds the activations of all 30 layers to 8 significant bits.
  Row mixed = under_autocast(exact, exact.goals[0].peers, 0x1p-6);
  mixed.group = exact.group;
  mixed.goals[0] = {.peers = exact.goals[0].peers, .each = 1.1};
  return {exact, with_loading_memory(exact), mixed, with_loading_memory(mixed)};
}

}  // namespace bench
