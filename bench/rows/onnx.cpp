// The job "onnx" gives its operands, in order, to the model in an ONNX file. Its result is the first output.
//
// The job "onnx from loading" prepares nothing. Each run loads the model, calls it once and frees it, so what a library
// puts off until the first call is counted too.
#include "rows/row.h"

namespace bench {
namespace {

Row onnx_row(const char* name, const std::filesystem::path& file, std::vector<Operand> operands, double goal) {
  return {.name = name,
          .group = "ONNX",
          .job = {.operation = "onnx", .operands = std::move(operands), .path = file},
          .goals = {{.peers = {{"ONNX Runtime"}}, .each = goal}},
          .tolerance = 1e-4,
          .patience = 3};
}

Row from_loading(Row row) {
  row.job.operation = "onnx from loading";
  return row;
}

// The tokens, the attention mask and the tokens' types.
std::vector<Operand> bert_inputs(const Sizes& shape) {
  return {{shape, Type::i64, Fill::whole, 30522},
          {.shape = shape, .type = Type::i64, .values = std::vector<float>(size_of(shape), 1)},
          {shape, Type::i64, Fill::whole, 2}};
}

}  // namespace

std::vector<Row> onnx_rows(const std::filesystem::path& models) {
  const std::filesystem::path minilm = models / "Xenova/all-MiniLM-L6-v2/onnx/model.onnx";
  const std::filesystem::path resnet = models / "timm/resnet18.a1_in1k/model.onnx";
  const Operand image = {{1, 3, 224, 224}};

  Row quantized = onnx_row("quantized MiniLM file, 8x128 tokens", minilm.parent_path() / "model_quantized.onnx",
                           bert_inputs({8, 128}), 0);
  // An activation that rounds the other way changes the roundings after it, so the sides differ by about as much as
  // quantizing changes either.
  quantized.tolerance = 0.2;

  // The last operand scales the noise of the sound, the durations, and their noise.
  Row piper = onnx_row("Piper voice, 64 phonemes",
                       models / "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
                       {{{1, 64}, Type::i64, Fill::whole, 128},
                        {.shape = {1}, .type = Type::i64, .values = {64}},
                        {.shape = {3}, .values = {0, 1, 0}}},
                       1);
  piper.tolerance = 1e-3;  // The voice amplifies its roundings, to some 2e-4 in ONNX Runtime.
  return {onnx_row("MiniLM file, 8x128 tokens", minilm, bert_inputs({8, 128}), 1.1),
          quantized,
          onnx_row("ResNet-18 file, one image", resnet, {image}, 1.1),
          piper,
          from_loading(onnx_row("load the MiniLM file, and run 16 tokens", minilm, bert_inputs({1, 16}), 1)),
          from_loading(onnx_row("load the ResNet-18 file, and run one image", resnet, {image}, 1))};
}

}  // namespace bench
