#include <tuple>

#include "command_test.h"
#include "kiln/arithmetic.h"
#include "kiln/memory.h"
#include "kiln/quantization.h"

namespace kiln::command {
namespace {

TEST_F(Command, ConvertKeepsNamesOrderAndValues) {
  save("a.gguf", {{"z", arange(6.0).reshape({2, 3})}, {"a/é", of<int>({1, -2})}});
  std::string previous = "a.gguf";
  for (const char* next : {"b.npz", "c.SafeTensors", "d.gguf"}) {
    EXPECT_EQ(kiln({"convert", previous, next}), (Outcome{0, "", ""}));
    EXPECT_EQ(kiln({"diff", "a.gguf", next}), (Outcome{0, "", ""}));
    EXPECT_EQ(load(next).names(), (std::vector<std::string>{"z", "a/é"}));
    previous = next;
  }
}

TEST_F(Command, ConvertChangesOnlyFloatsEvenInPlace) {
  save("a.gguf", {{"w", arange(5000.0)}, {"steps", of<int>({70000})}}, {.metadata = {{"general.file_type", 0U}}});
  EXPECT_EQ(kiln({"convert", "a.gguf", "a.gguf", "--dtype", "bf16"}), (Outcome{0, "", ""}));
  const TensorFile file = load("a.gguf");
  EXPECT_EQ(file.at("w").dtype(), DType::bf16);
  EXPECT_TRUE(file.at("w").to_vector<float>() == arange(5000.0).to(DType::bf16).to_vector<float>());
  EXPECT_EQ(file.at("steps").dtype(), DType::i32);
  EXPECT_EQ(file.metadata().at("general.file_type"), MetadataValue(32U));
}

TEST_F(Command, ConvertKeepsComplexTensorsComplex) {
  save("a.npz", {{"z", of<Pair>({{1, 2}, {3, 1e300}})}, {"w", ones({2})}});
  EXPECT_EQ(kiln({"convert", "a.npz", "b.npz", "--dtype", "f16"}), (Outcome{0, "", ""}));
  EXPECT_EQ(kiln({"diff", "a.npz", "b.npz"}).out, "w: dtype f32 vs f16\n1 of 2 tensors differs\n");
  expect_failure({"convert", "a.npz", "b.gguf"}, 1, "GGUF has no complex numbers");
  expect_failure({"convert", "a.npz", "b.safetensors"}, 1, "convert it to c64");
  EXPECT_EQ(kiln({"convert", "a.npz", "b.safetensors", "--dtype", "c64", "--allow-overflow"}),
            (Outcome{0, "", "kiln: z: 1 finite value too large for c64\n"}));
  EXPECT_EQ(load("b.safetensors").at("z").to_vector<Pair>(), (std::vector<Pair>{{1, 2}, {3, infinite}}));
  EXPECT_EQ(load("b.safetensors").at("w").dtype(), DType::f32);
}

TEST_F(Command, ConvertSaysWhatItCannotKeep) {
  save("a.gguf", {{"w", ones({2})}}, {.metadata = {{"name", "x"}, {"layers", 7U}, {"raw", "\xff"}}});
  EXPECT_EQ(kiln({"convert", "a.gguf", "b.safetensors"}).err,
            "kiln: metadata written as strings: layers\nkiln: metadata left out, which safetensors cannot hold: raw\n");
  EXPECT_EQ(load("b.safetensors").metadata(), (Metadata{{"name", "x"}, {"layers", "7"}}));
  EXPECT_EQ(kiln({"convert", "b.safetensors", "c.npy"}),
            (Outcome{0, "",
                     "kiln: metadata left out, which npy cannot hold: layers, name\n"
                     "kiln: name left out, which npy cannot hold: w\n"}));
}

TEST_F(Command, ConvertOverflowsOnlyIfAllowed) {
  save("a.npz", {{"w", of<double>({65519, 65520, -1e9, infinite, not_a_number}).to(DType::f32)}});
  expect_failure({"convert", "a.npz", "a.npz", "--dtype", "f16"}, 1, "--allow-overflow");
  EXPECT_EQ(load("a.npz").at("w").dtype(), DType::f32);
  EXPECT_EQ(kiln({"convert", "a.npz", "a.npz", "--dtype", "f16", "--allow-overflow"}),
            (Outcome{0, "", "kiln: w: 2 finite values too large for f16\n"}));
  EXPECT_EQ(load("a.npz").at("w").slice(2).item<double>(), -infinite);
}

TEST_F(Command, ConvertWritesEveryTensorOrNothing) {
  save_unsupported();
  save("a.npz", {{"mask", of<std::uint8_t>({1})}, {"w", ones({2})}});
  expect_failure({"convert", "odd.safetensors", "b.npz"}, 1, "tiny");
  expect_failure({"convert", "a.npz", "b.gguf"}, 1, "mask");
  expect_failure({"convert", "a.npz", "b.npy"}, 1, "b.npy");
  expect_failure({"convert", "a.npz", "b.pt"}, 1, "must end in");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("."), {}), 2);
}

TEST_F(Command, ConvertNamesWhatItLeavesOut) {
  const std::string strings = KILN_TEST_FIXTURES "/strings.npz";
  const Outcome outcome = kiln({"convert", strings, "a.safetensors"});
  EXPECT_TRUE(outcome.status == 0 && outcome.err.starts_with("kiln: left out, which are not numbers: nothing\n"))
      << outcome;
  EXPECT_EQ(load("a.safetensors").metadata().at("note"), MetadataValue("größe"));
  EXPECT_EQ(kiln({"diff", strings, "a.safetensors"}),
            (Outcome{0, "", "kiln: nothing: not compared, since it is not numbers\n"}));
  EXPECT_EQ(kiln({"inspect", "--stats", strings}).status, 0);

  save_unsupported();
  expect_failure({"convert", "odd.safetensors", "b.npz"}, 1, "--skip-unsupported");
  EXPECT_EQ(kiln({"convert", "odd.safetensors", "b.npz", "--skip-unsupported"}),
            (Outcome{0, "", "kiln: left out, which Kiln cannot load: tiny\n"}));
  EXPECT_EQ(load("b.npz").names(), std::vector<std::string>{"plain"});
}

TEST_F(Command, CommandsHoldAboutOneTensorAtATime) {
  const AnyTensor x = (arange(16384.0) / 64).reshape({64, 256}).eval();
  NamedTensors tensors;
  for (int i = 0; i < 64; ++i) tensors.emplace_back(std::to_string(i), x);
  save("a.npz", tensors);
  const std::vector<std::vector<std::string>> commands = {
      {"convert", "a.npz", "b.safetensors"},
      {"convert", "b.safetensors", "c.gguf", "--quantize", "q8_0"},
      {"convert", "c.gguf", "d.npz", "--dequantize", "--dtype", "f16"},
      {"diff", "a.npz", "b.safetensors"},
      {"inspect", "--stats", "a.npz"}};
  for (const std::vector<std::string>& arguments : commands) {
    reset_peak_memory();
    const std::int64_t before = memory_stats().live_bytes;
    EXPECT_EQ(kiln(arguments).status, 0);
    EXPECT_LT(memory_stats().peak_bytes - before, 8 * x.byte_size()) << arguments[2];
  }
}

TEST_F(Command, ConvertWritesAModelThatLlamaCppCanRun) {
  save("a.safetensors",
       {{"norm.weight", ones({2})}, {"token_types.weight", ones({2, 32})}, {"w.weight", ones({2, 32})}},
       {.metadata = {{"general.architecture", "bert"}, {"general.alignment", "64"}}});
  EXPECT_EQ(kiln({"convert", "a.safetensors", "b.gguf", "--dtype", "f16"}),
            (Outcome{0, "",
                     "kiln: written as f32, which llama.cpp needs: norm.weight, token_types.weight\n"
                     "kiln: metadata left out, which ggml would not accept: general.alignment\n"}));
  EXPECT_EQ(load("b.gguf").at("norm.weight").dtype(), DType::f32);
  EXPECT_EQ(load("b.gguf").at("w.weight").dtype(), DType::f16);
  EXPECT_EQ(kiln({"convert", "a.safetensors", "c.gguf", "--quantize", "q8_0"}).status, 0);
  EXPECT_EQ(load("c.gguf").at("token_types.weight").dtype(), DType::f32);
  EXPECT_EQ(load("c.gguf").at("w.weight").dtype(), DType::qfloat);
}

TEST_F(Command, ConvertNarrowsF64OnlyToF32WhereLlamaCppNeedsThat) {
  const SaveOptions model = {.metadata = {{"general.architecture", "bert"}}};
  save("a.gguf", {{"norm.weight", of<double>({1e6})}}, model);
  EXPECT_EQ(kiln({"convert", "a.gguf", "b.gguf", "--dtype", "f16"}).status, 0);
  EXPECT_EQ(load("b.gguf").at("norm.weight").dtype(), DType::f32);
  save("a.gguf", {{"norm.weight", of<double>({1e300})}}, model);
  expect_failure({"convert", "a.gguf", "b.gguf", "--dtype", "f16"}, 1, "too large for f32");
}

TEST_F(Command, ConvertQuantizesToIntegersAndBack) {
  const auto weight = (arange(24.0) - 9).reshape({2, 3, 4});
  const Scheme scheme = Scheme::int4_affine().per_channel(2);
  save("a.npz", {{"w", weight}, {"flat", ones({2, 2})}, {"none", ones({0, 2, 2})}});
  const Outcome outcome = kiln({"convert", "a.npz", "b.safetensors", "--quantize", to_string(scheme)});
  for (const char* text : {"no axis 2", "empty", "1 of 3 tensors quantized to int4_affine.per_channel(2)"}) {
    EXPECT_NE(outcome.out.find(text), std::string::npos) << outcome;
  }
  expect_failure({"convert", "b.safetensors", "c.gguf"}, 1, "--dequantize");
  EXPECT_EQ(kiln({"convert", "b.safetensors", "c.npz", "--dequantize", "--dtype", "f64"}), (Outcome{0, "", ""}));
  EXPECT_EQ(load("c.npz").at("w").dtype(), DType::f64);
  EXPECT_EQ(load("c.npz").at("w").to_vector<double>(), dequantize(quantize(weight, scheme)).to_vector<double>());
}

TEST_F(Command, ConvertQuantizesWhatItCanAndReportsEachTensor) {
  // Under q4_0 the first value sets a step of 1, so the 31 halves are each off by a half.
  const auto weight = full({2, 32}, 0.5);
  weight.narrow(1, 0, 1).fill(-8);
  save("a.gguf",
       {{"w", weight},
        {"bias", ones({32})},
        {"odd", ones({2, 3})},
        {"mask", full({1, 32}, -infinite)},
        {"huge", full({1, 32}, 1e9)},
        {"ids", of<int>({1})}},
       {.metadata = {{"general.file_type", 0U}}});
  EXPECT_EQ(kiln({"convert", "a.gguf", "b.gguf", "--quantize", "Q4_0"}),
            (Outcome{0, R"(name  shape    before  after   error  largest  left alone
w     [2, 32]   256 B   36 B  32.87%      0.5
bias  [32]      128 B  128 B       -        -  fewer than two axes
odd   [2, 3]     24 B   24 B       -        -  rows are not a multiple of 32
mask  [1, 32]   128 B  128 B       -        -  NaN or infinity
huge  [1, 32]   128 B  128 B       -        -  values too large
ids   [1]         4 B    4 B       -        -  not floats

1 of 6 tensors quantized to q4_0: 668 B became 448 B
)",
                     ""}));
  EXPECT_EQ(load("b.gguf").metadata(), (Metadata{{"general.file_type", 2U}, {"general.quantization_version", 2U}}));
  EXPECT_EQ(kiln({"diff", "a.gguf", "b.gguf", "--atol", "0.5"}).out, "w: dtype f32 vs q4_0\n1 of 6 tensors differs\n");

  expect_failure({"convert", "a.gguf", "c.gguf", "--quantize", "q3"}, 2, "is none of");
  expect_failure({"convert", "a.gguf", "c.gguf", "--quantize", "int8_affine"}, 1, "gguf cannot hold int8_affine");
  expect_failure({"convert", "a.gguf", "c.npz", "--quantize", "q8_0"}, 1, "npz cannot hold q8_0");
  expect_failure({"convert", "b.gguf", "c.npz"}, 1, "is quantized");
}

TEST_F(Command, ConvertFallsBackToSmallerBlocksAndSaysSo) {
  save("a.gguf", {{"wide", zeros({2, 256})}, {"narrow", zeros({2, 576})}, {"odd", zeros({2, 48})}});
  EXPECT_EQ(kiln({"convert", "a.gguf", "b.gguf", "--quantize", "q4_k"}),
            (Outcome{0, R"(name    shape     scheme   before  after  error  largest  left alone
wide    [2, 256]  q4_k    2.0 KiB  288 B  0.00%        0
narrow  [2, 576]  q5_0    4.5 KiB  792 B  0.00%        0
odd     [2, 48]   -         384 B  384 B      -        -  rows are not a multiple of 32

2 of 3 tensors quantized, 1 to q4_k and 1 to q5_0: 6.9 KiB became 1.4 KiB
)",
                     "kiln: quantized to q5_0, since their rows are not whole q4_k blocks of 256: narrow\n"}));
}

TEST_F(Command, ConvertTakesEachTypeThatHasAnEncoder) {
  const auto ternary = (arange(576) % 3 - 1).to<Float>().unsqueeze(0) * 0.375;
  save("a.gguf", {{"wide", ternary.narrow(1, 0, 512)}, {"narrow", ternary}}, {.metadata = {{"general.file_type", 0U}}});
  const std::tuple<const char*, const char*, int> cases[] = {
      {"q2_k", "iq4_nl", 10}, {"q3_k", "iq4_nl", 11},   {"q5_k", "q5_1", 16},
      {"q6_k", "q8_0", 18},   {"iq4_nl", "iq4_nl", 25}, {"iq4_xs", "iq4_nl", 30},
      {"mxfp4", "mxfp4", 38}, {"tq1_0", "q8_0", 36},    {"tq2_0", "q8_0", 37}};
  for (const auto& [scheme, fallback, file_type] : cases) {
    EXPECT_EQ(kiln({"convert", "a.gguf", "b.gguf", "--quantize", scheme}).status, 0);
    const TensorFile file = load("b.gguf");
    EXPECT_EQ(scheme_of(file.at("wide")), Scheme::parse(scheme));
    EXPECT_EQ(scheme_of(file.at("narrow")), Scheme::parse(fallback));
    EXPECT_EQ(file.metadata().at("general.file_type").as<int>(), file_type);
  }
  // The last was ternary, and its fallback is off only by the rounding of an f16 scale.
  EXPECT_EQ(kiln({"diff", "b.gguf", "a.gguf", "--ignore-dtype", "--rtol", "5e-4"}).status, 0);
  for (const std::string scheme : {"iq1_s", "iq3_xxs", "nvfp4"}) {
    expect_failure({"convert", "a.gguf", "c.gguf", "--quantize", scheme}, 2, scheme + ", but has no encoder");
  }
}

TEST_F(Command, ConvertJoinsASplitModel) {
  const auto part = [](int index) {
    return SaveOptions{.metadata = {{"split.no", index}, {"split.count", 2}, {"split.tensors.count", 2}}};
  };
  save("m-00002-of-00002.gguf", {{"b", ones({3})}}, part(1));
  expect_failure({"inspect", "m-00002-of-00002.gguf"}, 1, R"("m-00001-of-00002.gguf" is missing)");
  save("m-00001-of-00002.gguf", {{"a", ones({2})}}, part(0));
  EXPECT_EQ(kiln({"convert", "m-00002-of-00002.gguf", "whole.gguf"}), (Outcome{0, "", ""}));
  EXPECT_EQ(load("whole.gguf").names(), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(load("whole.gguf").metadata(), Metadata());
}

TEST_F(Command, QuantizedTensorsAreShownAndKeptAsTheyAre) {
  save("a.gguf", {{"w", quantize(arange(512.0).reshape({2, 256}) / 7, Scheme::q5_k())}, {"bias", ones({2})}});
  EXPECT_EQ(kiln({"convert", "a.gguf", "b.safetensors", "--dtype", "f16"}).err,
            "kiln: left quantized: w\nkiln: metadata written as strings: general.quantization_version\n");
  EXPECT_TRUE(
      kiln({"convert", "b.safetensors", "c.gguf", "--quantize", "q8_0", "--dtype", "f32"}).out.find("already q5_k") !=
      std::string::npos);
  EXPECT_EQ(kiln({"diff", "a.gguf", "c.gguf"}), (Outcome{0, "", ""}));
  const auto shows = [](const std::vector<std::string>& arguments, const char* text) {
    const Outcome outcome = kiln(arguments);
    EXPECT_TRUE(outcome.status == 0 && outcome.out.find(text) != std::string::npos) << outcome;
  };
  shows({"inspect", "b.safetensors", "--stats"}, "w     [2, 256]  q5_k   352 B");
  shows({"inspect", "c.gguf", "--json"}, R"("scheme": "q5_k")");
  shows({"show", "b.safetensors", "w"}, R"(quantization:  "q5_k")");
}

}  // namespace
}  // namespace kiln::command
