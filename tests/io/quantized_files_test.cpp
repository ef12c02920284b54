// Quantized tensors in safetensors and GGUF.
#include "io/scratch_files.h"
#include "kiln/files.h"
#include "kiln/quantization.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/fixtures.h"
#include "support/random_blocks.h"
#include "support/schemes.h"

namespace kiln::test {
namespace {

class QuantizedFiles : public ScratchFiles {
 protected:
  static Tensor<dynamic> matrix_as(const Scheme& scheme) {
    return quantize(floats(uniform(7 * 512, 1), {7, 512}), scheme);
  }

  static void expect_same_quantized(const TensorFile& file, const std::string& name, const Tensor<dynamic>& saved) {
    SCOPED_TRACE(name);
    const auto loaded = file.get<dynamic>(name);
    const TensorInfo info = file.info(name);
    EXPECT_TRUE(info.dtype == DType::qfloat && info.scheme == scheme_of(saved) && info.shape == saved.shape());
    EXPECT_EQ(info.stored_bytes, saved.byte_size());
    EXPECT_EQ(quantization_of(loaded).scheme, scheme_of(saved));
    expect_identical(codes(loaded), codes(saved));
    expect_identical(dequantize(loaded), dequantize(saved));
  }

  /// A file with the codes "w" as [2] of i8, the scale "s", the zero point "z", and the plain "x".
  TensorFile described_as(std::string description, float scale = 2, std::int8_t zero_point = 1) const {
    for (std::size_t at = 0; (at = description.find('\'', at)) != std::string::npos;)
      description.replace(at, 1, "\\\"");
    return load(file_of(safetensors_bytes(
        R"({"__metadata__":{"kiln.quantization":")" + description +
            R"("},)"
            R"("s":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"z":{"dtype":"I8","shape":[],"data_offsets":[4,5]},)"
            R"("w":{"dtype":"I8","shape":[2],"data_offsets":[5,7]},"x":{"dtype":"U8","shape":[1],"data_offsets":[7,8]}})",
        raw(scale, zero_point) + "\x03\x04\x05")));
  }

  static std::string with_record(const std::string& record) { return "{'version':1,'tensors':{" + record + "}}"; }
};

TEST_F(QuantizedFiles, TheBlocksOfEveryGgufTypeComeBackUnchanged) {
  NamedTensors tensors;
  for (const Scheme& scheme : every_gguf_scheme()) {
    tensors.emplace_back(to_string(scheme), random_blocks(scheme, 3, 512, 1, true));
  }
  for (const std::string name : {"a.safetensors", "a.gguf"}) {
    save(path(name), tensors);
    const TensorFile file = load(path(name));
    for (const auto& [key, x] : tensors) {
      expect_same_quantized(file, key, x.as<dynamic>());
      expect_identical(detail::parts_of(file.at(key)).value().packed, detail::parts_of(x).value().packed);
    }
  }
}

TEST_F(QuantizedFiles, EverySchemeComesBackAndIsReadInPlace) {
  for (const std::string name : {"a.safetensors", "a.gguf"}) {
    NamedTensors tensors;
    for (const Scheme& scheme : assorted_schemes()) {
      if (name == "a.gguf" && !to_string(scheme).starts_with('q')) continue;
      const auto q = matrix_as(scheme);
      tensors.emplace_back(to_string(scheme), q);
      tensors.emplace_back(to_string(scheme) + " in part", q.flip(0).narrow(0, 1, 3).narrow(1, 256, 256));
      tensors.emplace_back(to_string(scheme) + " empty", quantize(floats({}, {0, 256}), scheme));
    }
    save(path(name), tensors, {.metadata = {{"note", "kept"}}});
    const TensorFile file = load(path(name));
    EXPECT_EQ(file.names().size(), tensors.size());
    Metadata expected = {{"note", "kept"}};
    if (name == "a.gguf") expected.emplace("general.quantization_version", 2U);
    EXPECT_EQ(file.metadata(), expected);
    for (const auto& [key, x] : tensors) expect_same_quantized(file, key, x.as<dynamic>());

    const Meter meter;
    const auto all = file.tensors();
    std::int64_t stored_bytes = 0;
    for (const std::string& key : file.names()) stored_bytes += file.info(key).stored_bytes;
    EXPECT_EQ(meter.live_bytes(), stored_bytes);
    save(path(name), all, {.metadata = file.metadata()});
    EXPECT_EQ(load(path(name)).metadata(), expected);
  }
}

// Kiln 0.1.0 wrote this file, with each scheme under its own name and the dequantized elements beside it. Users have
// such files, so it is never remade.
TEST_F(QuantizedFiles, VersionOneIsReadAndWrittenAsInTheFirstRelease) {
  const std::string released = fixture_path("written_by_kiln/every_scheme.safetensors");
  const TensorFile file = load(released);
  EXPECT_EQ(file.names().size(), 48);
  NamedTensors tensors;
  tensors.reserve(file.names().size());
  for (const std::string& name : file.names()) {
    SCOPED_TRACE(name);
    tensors.emplace_back(name, file.at(name));
    if (name.ends_with(".values")) continue;
    EXPECT_EQ(file.info(name).scheme, Scheme::parse(name));
    expect_identical(dequantize(file.get<2>(name)), file.at(name + ".values"));
  }
  save(path("a.safetensors"), tensors);
  EXPECT_TRUE(bytes_in(path("a.safetensors")) == bytes_in(released));
}

TEST_F(QuantizedFiles, AViewIsSavedIfItLinesUpWithItsScheme) {
  const auto q = quantize(floats(uniform(35, 2), {5, 7}), Scheme::int4_affine().per_channel(0));
  for (const auto& view : {q, q.transpose(), q.narrow(0, 1, 2), q.narrow(0, 2, 1), q.slice(3), q.slice(3, 3)}) {
    save(path("a.safetensors"), {{"w", view}});
    expect_same_quantized(load(path("a.safetensors")), "w", view);
  }
  EXPECT_ERROR(FileError, "cuts across", save(path("a.gguf"), {{"w", matrix_as(Scheme::q8_0()).transpose()}}));
  EXPECT_ERROR(FileError, "GGUF has no int4_affine.per_channel(0)", save(path("a.gguf"), {{"w", q}}));
  EXPECT_ERROR(FileError, "is quantized", save_npy(path("a.npy"), q));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(QuantizedFiles, CompanionsGiveWayToTheCallersNames) {
  const auto q = matrix_as(Scheme::int8_affine());
  const auto other = matrix_as(Scheme::int4_symmetric());
  save(path("a.safetensors"), {{"w", q}, {"w.scale", floats({5}, {})}, {"w.scale_", other}});
  const TensorFile file = load(path("a.safetensors"));
  EXPECT_EQ(file.names(), (std::vector<std::string>{"w", "w.scale", "w.scale_"}));
  expect_same_quantized(file, "w", q);
  expect_same_quantized(file, "w.scale_", other);
  expect_values(file.at("w.scale"), {5});
}

TEST_F(QuantizedFiles, MetadataMayNotContradictThem) {
  const NamedTensors tensors = {{"w", matrix_as(Scheme::q8_0())}};
  EXPECT_ERROR(FileError, "reserved", save(path("a.safetensors"), tensors, {.metadata = {{"kiln.quantization", ""}}}));
  EXPECT_FALSE(can_store(FileFormat::safetensors, "kiln.quantization", ""));
  EXPECT_ERROR(FileError, "must be the u32 2U",
               save(path("a.gguf"), tensors, {.metadata = {{"general.quantization_version", "2"}}}));

  save(path("a.gguf"), tensors);
  std::string bytes = bytes_in(path("a.gguf"));
  bytes[bytes.find("_version") + 12] = 3;
  EXPECT_ERROR(FileError, "quantization_version is \"3\", not 2", load(file_of(bytes)).at("w"));
}

TEST_F(QuantizedFiles, AnIndexMayListCompanionsOrNot) {
  const auto first = matrix_as(Scheme::int8_affine());
  const auto second = matrix_as(Scheme::int4_symmetric().per_block(64));
  save(path("1.safetensors"), {{"a", first}});
  save(path("2.safetensors"), {{"b", second}});
  const TensorFile file =
      load(file_of(R"({"weight_map":{"a":"1.safetensors","b":"2.safetensors","b.scale":"2.safetensors"}})"));
  EXPECT_TRUE(file.names().size() == 2 && file.metadata().empty());
  expect_same_quantized(file, "a", first);
  expect_same_quantized(file, "b", second);
}

TEST_F(QuantizedFiles, ADescriptionThatCannotBeReadRefusesTheFile) {
  EXPECT_ERROR(FileError, "version 2 of Kiln's layout", described_as("{'tensors':[[1]],'version':2}"));
  EXPECT_ERROR(FileError, "is cut off", described_as("{'version':1"));
  for (const char* text :
       {"7", "[1]", "{'tensors':{}}", "{'version':'1','tensors':{}}", "{'version':1,'tensors':[]}"}) {
    EXPECT_ERROR(FileError, "needs a \"version\"", described_as(text));
  }
}

TEST_F(QuantizedFiles, ABadRecordBlocksOnlyItsTensor) {
  const std::string good = "'w':{'scheme':'int8_affine','shape':[2],'scale':'s','zero_point':'z'}";
  expect_values(described_as(with_record(good + ",'elsewhere':{}")).at("w"), {4, 6});
  const std::map<std::string, std::string> causes = {
      {"'w':7", "is damaged"},
      {good + ',' + good, "is damaged"},
      {"'w':{'scheme':'int8_symmetric','shape':[2],'scale':'s','shuffled':true}", "a field"},
      {"'w':{'scheme':'int8_symmetric','shape':[-2],'scale':'s'}", "is damaged"},
      {"'w':{'scheme':'int8_symmetric','shape':[[2]],'scale':'s'}", "is damaged"},
      {"'w':{'scheme':'int8_symmetric','shape':[1,1,1,1,1,1,1,1,2],'scale':'s'}", "is damaged"},
      {"'w':{'scheme':'q1','shape':[2]}", "does not know its scheme \"q1\""},
      {"'w':{'scheme':'q8_0','shape':[2]}", "multiple of 32"},
      {"'w':{'scheme':'q8_0','shape':[4611686018427387904,32]}", "overflows"},
      {"'w':{'scheme':'q8_0','shape':[0,9223372036854775776]}", "too large"},
      {"'w':{'scheme':'int8_symmetric.per_channel(1)','shape':[2],'scale':'s'}", "axis 1"},
      {"'w':{'scheme':'int8_symmetric','shape':[3],'scale':'s'}", "its codes must be [3] of i8"},
      {"'w':{'scheme':'int8_symmetric.per_block(1)','shape':[2],'scale':'s'}", "its scales must be [2] of f32"},
      {"'w':{'scheme':'int8_symmetric','shape':[2],'scale':'gone'}", "\"gone\", are not among"},
      {"'w':{'scheme':'int8_affine','shape':[2],'scale':'s','zero_point':'w'}", "\"w\", are not among"},
      {"'w':{'scheme':'int8_affine','shape':[2],'scale':'s'}", "needs zero points"},
      {"'w':{'scheme':'int8_symmetric','shape':[2],'scale':'s','zero_point':'z'}", "takes no zero points"}};
  for (const auto& [record, cause] : causes) {
    SCOPED_TRACE(record);
    const TensorFile file = described_as(with_record(record));
    EXPECT_TRUE(file.info("w").damaged && !file.info("w").dtype);
    EXPECT_ERROR(FileError, cause, file.at("w"));
    expect_values(file.at("x"), {5});
  }
  for (const double scale : {0.0, -1.0, inf, not_a_number}) {
    EXPECT_ERROR(FileError, "not positive and finite",
                 described_as(with_record(good), static_cast<float>(scale)).at("w"));
  }
  const std::string nibbles = with_record("'x':{'scheme':'int4_affine','shape':[2],'scale':'s','zero_point':'z'}");
  EXPECT_ERROR(FileError, "zero point is not a code", described_as(nibbles, 1, 8).at("x"));
}

}  // namespace
}  // namespace kiln::test
