// Files from the real writers. scripts/formats/make_fixtures.py made them, and says what each holds.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "io/pattern.h"
#include "kiln/arithmetic.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "ops/quantization/packing.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/fixtures.h"
#include "support/random_blocks.h"
#include "support/schemes.h"

namespace kiln::test {
namespace {

TensorFile load_fixture(const std::string& name) { return load(fixture_path(name)); }

void expect_assorted_fixture(const std::string& name, FileFormat format, std::size_t others = 0) {
  const NamedTensors expected = assorted_tensors(format);
  for (const LoadOptions& options : {LoadOptions{}, {.map = true}, {.map = false}}) {
    const TensorFile file = load(fixture_path(name), options);
    EXPECT_EQ(file.format(), format);
    EXPECT_EQ(file.names().size(), expected.size() + others);
    for (const auto& [key, tensor] : expected) {
      SCOPED_TRACE(testing::Message() << name << ": " << key);
      expect_identical(file.at(key), tensor);
      const TensorInfo info = file.info(key);
      EXPECT_TRUE(info.shape == tensor.shape() && info.dtype == tensor.dtype());
      EXPECT_EQ(info.stored_bytes, tensor.byte_size());
    }
  }
}

void expect_blocked_tensors(const TensorFile& file, const std::map<std::string, std::string>& causes) {
  for (const auto& [name, cause] : causes) {
    EXPECT_FALSE(file.info(name).dtype) << name;
    EXPECT_ERROR(FileError, cause, file.at(name));
  }
}

TEST(Fixtures, NpyOfEachVersion) {
  for (const char* name : {"version1.npy", "version2.npy", "version3.npy"}) {
    expect_identical(load_npy(fixture_path(name)), file_pattern({2, 3}));
  }
}

TEST(Fixtures, NpyOfRankZeroOrEmpty) {
  expect_tensor(load_npy(fixture_path("scalar.npy")), Shape{}, {-0.75});
  expect_type(load_npy(fixture_path("empty.npy")), DType::f32, {0, 3});
}

TEST(Fixtures, NpyBigEndianInFortranOrder) {
  expect_identical(load_npy(fixture_path("fortran.npy")), file_pattern({2, 3, 4}, DType::i32));
}

TEST(Fixtures, NpyOfBFloat16NamesTheCauseAndTheWayOut) {
  EXPECT_ERROR(FileError, "how NumPy saves bfloat16; save it as safetensors", load_npy(fixture_path("bfloat16.npy")));
}

TEST(Fixtures, Npz) {
  for (const char* name : {"stored.npz", "deflated.npz", "big_endian.npz"}) {
    expect_assorted_fixture(name, FileFormat::npz);
  }
  EXPECT_TRUE(load_fixture("no_members.npz").names().empty());
}

TEST(Fixtures, OnlyTheSecondMemberOfACompressedZip64) {
  const TensorFile file = load_fixture("deflated.npz");
  expect_identical(file.at(file.names().at(1)), file_pattern({2, 3}, DType::f64));
}

TEST(Fixtures, NpzDTypesThatKilnLacksBlockOnlyTheirMembers) {
  const TensorFile file = load_fixture("unsupported.npz");
  expect_identical(file.at("arr_0"), file_pattern({2, 3}));
  expect_blocked_tensors(file, {{"objects", "\"|O\" is pickled Python objects"},
                                {"structured", "no structured dtypes"},
                                {"complex", "\"<c32\" is complex, but neither"},
                                {"dates", "is dates"},
                                {"nine_axes", "9 axes"}});
  EXPECT_ERROR(FileError, "is complex", file.tensors());
}

TEST(Fixtures, NpzStringsBecomeMetadata) {
  using Strings = std::vector<std::string>;
  const TensorFile file = load_fixture("strings.npz");
  EXPECT_EQ(file.metadata(), (Metadata{{"note", "größe"},
                                       {"raw", Strings{std::string("a\0b", 3), ""}},
                                       {"table", MetadataValue::nested({Strings{"a", "層"}, Strings{"😀", ""}})}}));
  EXPECT_FALSE(file.info("nothing").numeric);
  const auto tensors = file.tensors();
  EXPECT_EQ(tensors.size(), 1);
  expect_identical(tensors.at("x"), file_pattern({2, 3}));
}

TEST(Fixtures, EveryFloat8WidensToPyTorchsValue) {
  const TensorFile file = load_fixture("float8.safetensors");
  const TensorFile transposed = load_fixture("float8.pt");
  for (const std::string name : {"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"}) {
    const std::vector<float> expected = file.at(name + ".values").to_vector<float>();
    EXPECT_TRUE(file.info(name).dtype == DType::f32 && file.info(name).stored_bytes == 256);
    for (const AnyTensor& x : {file.at(name), transposed.at(name).transpose()}) {
      const std::vector<float> values = x.to_vector<float>();
      for (std::size_t code = 0; code < 256; ++code) {
        const bool same = values[code] == expected[code] && std::signbit(values[code]) == std::signbit(expected[code]);
        EXPECT_TRUE(std::isnan(expected[code]) ? std::isnan(values[code]) : same) << name << ' ' << code;
      }
    }
  }
}

void expect_same_parts(const AnyTensor& z, const AnyTensor& expected, Where where = Where::current()) {
  expect_identical(as_real(z), as_real(expected), where);
}

TEST(Fixtures, ComplexInEachFormatAndByteOrder) {
  for (const bool map : {false, true}) {
    for (const std::string name : {"complex.safetensors", "complex.npz", "complex_big_endian_fortran.npz", "complex.pt",
                                   "complex_big_endian.pt"}) {
      SCOPED_TRACE(name);
      const TensorFile file = load(fixture_path(name), {.map = map});
      expect_same_parts(file.at("c64"), file_pattern({2, 3}, DType::c64));
      if (!name.ends_with(".safetensors")) expect_same_parts(file.at("c128"), file_pattern({2, 3}, DType::c128));
    }
  }
}

TEST(Fixtures, ComplexViewsAndNumbersOfACheckpoint) {
  const TensorFile file = load_fixture("complex.pt");
  const AnyTensor z = file_pattern({2, 3}, DType::c64);
  expect_same_parts(file.at("conjugated"), make_complex(real(z), -imag(z)).transpose());
  expect_same_parts(file.at("both"), make_complex(-real(z), imag(z)));
  expect_identical(file.at("negated_part"), -imag(z));
  expect_same_parts(file.at("c32"), z.narrow(1, 1, 2));
  EXPECT_EQ(file.info("c32").stored_bytes, 16);
  expect_same_parts(file.at("array"), z.to(DType::c128));
  expect_tensor(as_real(file.at("number")), {2}, {1, -2});
}

TEST(Fixtures, Safetensors) {
  expect_assorted_fixture("model.safetensors", FileFormat::safetensors, 1);
  const TensorFile file = load_fixture("model.safetensors");
  EXPECT_EQ(file.metadata(), (Metadata{{"format", "pt"}}));
  expect_identical(file.at("float8"), file_pattern({2, 3}));
}

TEST(Fixtures, ShardedSafetensors) {
  expect_assorted_fixture("sharded", FileFormat::safetensors);
  expect_assorted_fixture("sharded/model.safetensors.index.json", FileFormat::safetensors);
}

TEST(Fixtures, GgufInEitherByteOrder) {
  for (const char* name : {"model.gguf", "big_endian.gguf"}) {
    expect_assorted_fixture(name, FileFormat::gguf, 1);
    const TensorFile file = load_fixture(name);
    EXPECT_EQ(file.metadata(), assorted_gguf_metadata());
    const TensorInfo blocks = file.info("blocks");
    EXPECT_TRUE(blocks.stored_type == "Q8_0" && blocks.shape == (Shape{2, 32}) && blocks.stored_bytes == 68);
  }
}

TEST(Fixtures, GgufBlocksHaveThePackagesValues) {
  const TensorFile file = load_fixture("quantized.gguf");
  for (const Scheme& scheme : every_gguf_scheme()) {
    SCOPED_TRACE(scheme);
    const std::string name = to_string(scheme);
    EXPECT_EQ(file.info(name).scheme, scheme);
    on_every_target([&] { expect_identical(dequantize(file.get<2>(name)), file.at(name + ".values")); });
  }
  EXPECT_ERROR(FileError, "big-endian", load_fixture("big_endian.gguf").at("blocks"));
}

TEST(Fixtures, SplitGguf) {
  const TensorFile whole = load_fixture("quantized.gguf");
  for (const std::string number : {"1", "2", "3"}) {
    const TensorFile model = load_fixture("split/blocks-0000" + number + "-of-00003.gguf");
    EXPECT_EQ(model.names().size(), every_gguf_scheme().size());
    for (const std::string& name : model.names()) {
      SCOPED_TRACE(name);
      expect_identical(dequantize(model.get<2>(name)), whole.at(name + ".values"));
    }
  }
}

TEST(Fixtures, QuantizingGivesTheGgufPackagesBytes) {
  const TensorFile file = load_fixture("quantized.gguf");
  const auto bytes_of = [](const AnyTensor& x) { return detail::parts_of(x).value().packed; };
  for (const Scheme& scheme : gguf_schemes) {
    if (scheme.block_size() != 32) continue;
    SCOPED_TRACE(scheme);
    expect_identical(bytes_of(quantize(file.get<2>("input"), scheme)),
                     bytes_of(file.at(to_string(scheme) + ".encoded")));
  }
}

TEST(Fixtures, VersionOneOfQuantizedSafetensors) {
  const TensorFile file = load_fixture("quantized.safetensors");
  EXPECT_TRUE(file.names().size() == 4 && file.metadata().empty());
  EXPECT_EQ(file.info("bytes").scheme, Scheme::int8_affine().per_channel(-2));
  expect_tensor(file.at("bytes"), {2, 3}, {-63.5, 0.5, 64, -2, 0, 2});
  expect_tensor(file.at("nibbles"), {5}, {-1.75, 1.75, 0, -0.25, 0.5});
  expect_tensor(file.at("pairs"), {1, 4}, {0, 15, -3, 0});
  expect_values(file.at("blocks").narrow(1, 14, 4), {6, 7, -8, -7});
}

TEST(Fixtures, StateDict) { expect_assorted_fixture("pytorch_model.bin", FileFormat::pytorch); }

TEST(Fixtures, BigEndianCheckpoint) {
  const TensorFile file = load_fixture("big_endian.pt");
  const TensorFile little = load_fixture("pytorch_model.bin");
  EXPECT_EQ(file.names().size(), 13);
  for (const std::string& name : file.names()) expect_identical(file.at(name), little.at(name));
}

TEST(Fixtures, BareTensorWithOrWithoutChecksums) {
  expect_identical(load_fixture("bare.pt").at("arr_0"), file_pattern({2, 3}));
  expect_identical(load_fixture("no_checksums.pt").at("arr_0"), file_pattern({2, 3}));
}

TEST(Fixtures, TrainingCheckpointOfEachProtocolAndContainer) {
  using Integers = std::vector<std::int64_t>;
  using Limits = std::numeric_limits<std::int64_t>;
  const Metadata expected = {
      {"optimizer.param_groups.0.betas", std::vector{0.5, 0.75}},
      {"optimizer.param_groups.0.params", Integers{0, 1, 2, 3}},
      {"scheduler.milestones.80", std::int64_t{1}},
      {"layers.1.1", "relu"},
      {"epoch", std::int64_t{7}},
      {"integers", Integers{-1, 255, 65'535, -2'147'483'648, 2'147'483'648, Limits::min(), Limits::max()}},
      {"seed", ~std::uint64_t{0}},
      {"wide", std::vector<std::string>{"1267650600228229401496703205376", "-4722366482869645213696"}},
      {"loss", 0.1},
      {"done", true},
      {"note", "größe"},
      {"size", Integers{2, 3}},
      {"device", "cuda:1"},
      {"dtype", "torch.bfloat16"},
      {"set", Integers{5}},
      {"frozen", std::vector<std::string>{"a"}},
      {"bytes", std::vector<std::uint8_t>{0, 0x80, 0xff}},
      {"no_bytes", std::vector<std::uint8_t>()},
      {"bytearray", std::vector<std::uint8_t>{0xfe}},
      {"counts.1,a", std::int64_t{2}},
      {"best", 0.75},
      {"step", std::int64_t{-3}},
  };
  for (const char* name : {"training2.pth", "training3.pth", "training4.pth", "training5.pth", "legacy.pth"}) {
    SCOPED_TRACE(name);
    const TensorFile file = load_fixture(name);
    EXPECT_EQ(file.tensors().size(), 23);
    EXPECT_EQ(file.names().front(), "model.0.weight");
    expect_identical(file.at("model.0.weight"), file_pattern({2, 3}));
    expect_type(file.at("model.1.num_batches_tracked"), DType::i64, Shape{});
    expect_identical(file.at("optimizer.state.1.exp_avg"), file_pattern({2}));
    expect_identical(file.at("layers.1.0"), file_pattern({3}));
    expect_identical(file.at("array"), file_pattern({2, 3}, DType::u32));
    expect_identical(file.at("fortran"), file_pattern({2, 3}, DType::f64));
    for (const auto& [key, value] : expected) EXPECT_EQ(file.metadata().at(key), value) << key;
    EXPECT_FALSE(file.metadata().contains("nothing"));
  }
}

TEST(Fixtures, ViewsOfOneStorage) {
  const TensorFile file = load_fixture("views.pt");
  const AnyTensor base = file_pattern({4, 6});
  const AnyTensor written = file.at("base");
  written.fill(9);
  for (const char* name : {"base", "tied", "parameter"}) expect_identical(file.at(name), base);
  expect_identical(file.at("transposed"), base.transpose());
  expect_identical(file.at("window"), base.slice(Range{1, 3}, Range{.start = 1, .step = 2}));
  expect_identical(file.at("expanded"), base.slice(3).expand({2, 6}));
  expect_type(file.at("past_the_end"), DType::f32, {0, 6});
  expect_identical(file.at("negated"), -base.as<2>());
  expect_identical(file.at("tagged"), file_pattern({3}));
}

TEST(Fixtures, CheckpointTensorsThatKilnLacksBlockOnlyThemselves) {
  const TensorFile file = load_fixture("unsupported.pt");
  expect_identical(file.at("plain"), file_pattern({2, 3}));
  expect_blocked_tensors(file, {{"bits", "torch.bits8"},
                                {"sparse", "it is sparse"},
                                {"quantized", "it is quantized"},
                                {"meta", "meta device"},
                                {"nine_axes", "9 axes"}});
}

TEST(Fixtures, AWholeModuleOrANamespace) {
  EXPECT_EQ(load_fixture("module.pt").names(), (std::vector<std::string>{"weight", "bias"}));
  const TensorFile file = load_fixture("namespace.pt");
  expect_identical(file.at("weight"), file_pattern({2}));
  EXPECT_EQ(file.metadata(), (Metadata{{"args.lr", 0.1}}));
}

constexpr const char* checkpoints_with_objects[] = {"objects2.pt", "objects5.pt", "objects_legacy.pt"};

TEST(Fixtures, AModuleHasTheNamesOfItsStateDict) {
  for (const char* name : checkpoints_with_objects) {
    SCOPED_TRACE(name);
    const TensorFile file = load_fixture(name);
    const auto names_under = [&](const std::string& prefix) {
      std::vector<std::string> names;
      for (const std::string& full : file.names()) {
        if (full.starts_with(prefix)) names.push_back(full.substr(prefix.size()));
      }
      return names;
    };
    EXPECT_EQ(names_under("model."), names_under("state_dict."));
    EXPECT_EQ(names_under("model.").size(), 9);
    for (const std::string& key : names_under("model.")) {
      expect_identical(file.at("model." + key), file.at("state_dict." + key));
    }
  }
}

TEST(Fixtures, ObjectsAreLookedInto) {
  using Strings = std::vector<std::string>;
  const std::map<std::string, Shape> tensors = {{"ema.shadow.weight", {2, 3}},
                                                {"slotted.scale", {2}},
                                                {"batch.0", {2}},
                                                {"hparams.mean", {3}},
                                                {"recent.0", {2}},
                                                {"factory.2.other", {2}},
                                                {"subclass", {2, 3}},
                                                {"keys.2", {2}},
                                                {"ragged.0", {2}},
                                                {"a.b", {2}},
                                                {"a.b#2", {3}}};
  const Metadata values = {{"model.names.1", "dog"},
                           {"args.lr", 0.5},
                           {"args.schedule", "cosine"},
                           {"args.activation", "torch.nn.modules.activation.ReLU"},
                           {"paths", Strings{"/data/set", "runs"}},
                           {"ema.decay", 0.25},
                           {"hparams.layers", std::int64_t{3}},
                           {"keywords.width", std::int64_t{8}},
                           {"config.children.1.children.0.depth", std::int64_t{2}},
                           {"keys.cosine", std::int64_t{1}},
                           {"keys.raw", std::int64_t{2}},
                           {"classes", MetadataValue::nested({Strings{"a", "層"}, Strings{"😀", ""}})},
                           {"label", "größe"},
                           {"ragged.1", "x"}};
  for (const char* name : checkpoints_with_objects) {
    SCOPED_TRACE(name);
    const TensorFile file = load_fixture(name);
    EXPECT_EQ(file.tensors().size(), 2 * 9 + tensors.size());
    for (const auto& [key, shape] : tensors) expect_identical(file.at(key), file_pattern(shape));
    for (const auto& [key, value] : values) {
      EXPECT_TRUE(file.metadata().contains(key) && file.metadata().at(key) == value) << key;
    }
    for (const auto& [key, value] : file.metadata()) EXPECT_EQ(key.find("parent"), std::string::npos) << key;
    EXPECT_FALSE(file.info("date").numeric);
  }
}

TEST(Fixtures, ProgramsAndTheOldestFormatAreRefusedByName) {
  EXPECT_ERROR(FileError, "TorchScript", load_fixture("torchscript.pt"));
  EXPECT_ERROR(FileError, "PyTorch's oldest format", load_fixture("oldest.tar"));
}

}  // namespace
}  // namespace kiln::test
