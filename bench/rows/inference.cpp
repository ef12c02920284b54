#include <fmt/core.h>

#include "rows/row.h"

namespace bench {
namespace {

// Of Q8_0 and Q4_0: each 32 weights also have a 16-bit scale.
double block_bytes(std::int64_t weights, int bits) { return static_cast<double>(weights) * (bits + 0.5) / 8; }

// The job multiplies its first operand by each of `setting` copies of the second, quantized and transposed.
Row quantized_row(int bits, std::int64_t rows) {
  constexpr std::int64_t side = 4096;
  const bool streams = rows == 1;
  const std::int64_t copies = streams ? 16 : 1;
  // None of these lies halfway between two 4-bit codes, where ggml's choice depends on its compiler's use of FMA.
  const Operand weights = {.shape = {side, side}, .fill = Fill::whole, .scale = 16};
  const std::string format = fmt::format("Q{}_0", bits);
  return {
      .name = format + (streams ? " 16 x 4096x4096, 1 row" : fmt::format(" 4096x4096, {} rows", rows)),
      .group = "quantized",
      .job = {format, {{{rows, side}}, weights}, copies},
      .goals = {{.peers = {{"ggml"}, {"ggml", "plain"}}, .each = streams ? 1.15 : 1.3, .or_share = streams ? 0.9 : 0}},
      .tolerance = 2e-2,  // Each side rounds the activations to 8 bits in its own way.
      .ceiling = streams ? &read_bandwidth : &fma_peak,
      .amount = streams ? block_bytes(copies * side * side, bits) : static_cast<double>(2 * rows * side * side),
      .patience = 2};
}

Operand random_tokens(const Sizes& shape, float vocabulary) { return {shape, Type::i64, Fill::whole, vocabulary}; }

// The first `known` tokens are in the cache beforehand. If there are any, the rest go in one by one, and else together.
// The result is the last logits.
Row gpt2_row(const char* name, const std::filesystem::path& models, std::int64_t known, std::int64_t added) {
  constexpr std::int64_t vocabulary = 50257;
  constexpr std::int64_t weights = (12 * 12 * 768 + vocabulary) * 768;
  return {.name = name,
          .group = "models",
          .job = {.operation = "gpt2",
                  .operands = {random_tokens({known + added}, vocabulary)},
                  .setting = known,
                  .path = models / "openai-community/gpt2"},
          .goals = {{.peers = {{"llama.cpp", "flash f16"},
                               {"llama.cpp", "flash f32"},
                               {"llama.cpp", "f16"},
                               {"llama.cpp", "f32"}},
                     .each = 1.1,
                     .or_share = 0.9}},
          .tolerance = 5e-2,
          .ceiling = known > 0 ? &read_bandwidth : nullptr,
          .amount = block_bytes(added * weights, 8),
          .patience = 6};
}

// The job is that of GPT-2, on the file that scripts/benchmarks/random_llama.py writes for `format`.
Row llama_row(const std::filesystem::path& models, const std::string& format, bool decodes, double goal) {
  constexpr std::int64_t vocabulary = 8192;
  return {.name = fmt::format("Llama {}, {}", format, decodes ? "decode 8 after 32" : "prompt of 128"),
          .group = decodes ? "llama decoding" : "llama prompt",
          .job = {.operation = "llama",
                  .operands = {random_tokens({decodes ? 40 : 128}, vocabulary)},
                  .setting = decodes ? 32 : 0,
                  .path = models / "random-llama" / (format + ".gguf")},
          .goals = {{.peers = {{"llama.cpp", "flash f16"}, {"llama.cpp", "f32"}},
                     .each = goal,
                     .mean = decodes ? 1.1 : 1.3}},
          .tolerance = 5e-2,
          .patience = 1.5,
          .threads = Threads::most};
}

void add_llama(std::vector<Row>& rows, const std::filesystem::path& models) {
  for (const bool decodes : {false, true}) {
    for (const char* format : {"Q8_0", "Q4_0", "Q4_K_M"}) {
      rows.push_back(llama_row(models, format, decodes, decodes ? 1.25 : 1.35));
    }
    for (const char* format : {"Q3_K_M", "Q2_K", "IQ4_NL", "IQ4_XS", "MXFP4", "IQ3_S", "IQ2_XXS", "TQ2_0"}) {
      rows.push_back(llama_row(models, format, decodes, decodes ? 1.1 : 1.3));
    }
  }
}

}  // namespace

std::vector<Row> inference_rows(const std::filesystem::path& models) {
  const Row minilm = {
      .name = "MiniLM, 8x128 tokens",
      .group = "models",
      .job = {.operation = "minilm",
              .operands = {random_tokens({8, 128}, 30522)},
              .path = models / "sentence-transformers/all-MiniLM-L6-v2"},
      .goals = {{.peers = {{"ONNX Runtime", "fused"}, {"ONNX Runtime", "published"}, {"OpenVINO"}}, .each = 1.15}},
      .tolerance = 1e-4,
      .patience = 4};
  const Row resnet = {
      .name = "ResNet-18, one image",
      .group = "models",
      .job = {.operation = "resnet", .operands = {{{1, 3, 224, 224}}}, .path = models / "timm/resnet18.a1_in1k"},
      .goals = {{.peers = {{"ONNX Runtime"}, {"OpenVINO"}}, .each = 1.4}},
      .tolerance = 1e-4,
      .patience = 2};
  // A value passes through some 64 roundings of up to 2^-8 in all, whose errors add up like a random walk.
  constexpr double bf16_tolerance = 8 * 0x1p-8;
  std::vector<Row> rows = {quantized_row(8, 1), quantized_row(4, 1), quantized_row(8, 128), quantized_row(4, 128),
                           gpt2_row("GPT-2 Q8_0, decode 16 after 128", models, 128, 16),
                           gpt2_row("GPT-2 Q8_0, prompt of 256", models, 0, 256), minilm, resnet,
                           // ONNX Runtime does not compute in bf16 on x86.
                           under_autocast(minilm, {{"OpenVINO"}}, bf16_tolerance),
                           under_autocast(resnet, {{"OpenVINO"}}, bf16_tolerance)};
  add_llama(rows, models);
  return rows;
}

}  // namespace bench
