// Tensors whose elements are in other files. Every file here is in the test's own folder, of which the model has a
// part.
#include "onnx/model_files.h"

namespace kiln::onnx_test {
namespace {

class OnnxExternalData : public ModelFiles {
 protected:
  void SetUp() override {
    ModelFiles::SetUp();
    std::filesystem::create_directories(path("model/parts"));
    file_of(raw(1.0F, 2.0F, 3.0F), "model/data");
    file_of(raw(7.0F, 8.0F), "other");
  }

  static Proto external(const std::map<std::string, std::string>& entries, const std::string& name = "w",
                        std::int64_t count = 2) {
    Proto tensor = tensor_header(name, 1, {count}).integer(14, 1);
    for (const auto& [key, value] : entries) tensor.message(13, Proto().text(1, key).text(2, value));
    return tensor;
  }

  std::string model_with(const std::map<std::string, std::string>& entries, const char* name = "model/m.onnx") const {
    return ModelWriter(holding(external(entries))).write(path(name));
  }

  static std::vector<double> weight_of(const std::string& file) { return values_of(OnnxModel(file)({}).at("w")); }
};

TEST_F(OnnxExternalData, OffsetsAndLengths) {
  EXPECT_THAT(weight_of(model_with({{"location", "data"}})), testing::ElementsAre(1, 2));
  EXPECT_THAT(weight_of(model_with({{"location", "./parts/../data"}, {"offset", "4"}, {"length", "8"}})),
              testing::ElementsAre(2, 3));
  EXPECT_THAT(refusal(model_with({{"location", "data"}, {"length", "12"}})),
              HasSubstr("12 bytes, and its shape takes 8"));
  for (const char* offset : {"5", "18446744073709551615"})
    EXPECT_THAT(refusal(model_with({{"location", "data"}, {"offset", offset}})), HasSubstr("\"data\" is cut off"));
  for (const char* offset : {"-4", "4x", "", "18446744073709551616"})
    EXPECT_THAT(refusal(model_with({{"location", "data"}, {"offset", offset}})),
                HasSubstr("the offset of its external"));
}

TEST_F(OnnxExternalData, AnOffsetPastFourGigabytes) {
  constexpr std::streamoff offset = (std::streamoff{1} << 32) + 1;
  std::ofstream(path("model/large"), std::ios::binary).seekp(offset) << raw(5.0F, 6.0F);
  EXPECT_THAT(weight_of(model_with({{"location", "large"}, {"offset", std::to_string(offset)}})),
              testing::ElementsAre(5, 6));
}

TEST_F(OnnxExternalData, AFileThatIsNotThere) {
  EXPECT_THAT(refusal(model_with({})), HasSubstr("has no location"));
  EXPECT_THAT(refusal(model_with({{"location", "parts"}})), HasSubstr("a folder"));
  const std::string file = model_with({{"location", "absent"}});
  EXPECT_THAT(refusal(file), HasSubstr("its external data \"absent\": No such file"));
  EXPECT_THAT(inspect_onnx(file).data_files, testing::ElementsAre(path("model/absent")));
  file_of("version https://git-lfs.github.com/spec/v1\n", "model/absent");
  EXPECT_THAT(refusal(file), HasSubstr("its external data \"absent\" is a Git LFS pointer"));
}

TEST_F(OnnxExternalData, StaysInTheModelsFolder) {
  for (const std::string& location : {path("other"), path("model/data"), std::string("../other"),
                                      std::string("parts/../../other"), std::string("../model/data")})
    EXPECT_THAT(refusal(model_with({{"location", location}})), HasSubstr("must be inside the model's folder"));
  for (const std::string& location : {std::string(), std::string("data\0x", 6)})
    EXPECT_THAT(refusal(model_with({{"location", location}})), HasSubstr("not the name of a file"));

  // This folder's name starts with that of the model's.
  std::filesystem::create_directory(path("model2"));
  std::filesystem::create_symlink(file_of(raw(7.0F, 8.0F), "model2/data"), path("model/sibling"));
  std::filesystem::create_symlink("../other", path("model/out"));
  std::filesystem::create_directory_symlink("..", path("model/up"));
  for (const char* location : {"out", "up/other", "sibling"})
    EXPECT_THAT(refusal(model_with({{"location", location}})), HasSubstr("a symbolic link leads out"));

  std::filesystem::create_symlink("../data", path("model/parts/in"));
  std::filesystem::create_directory_symlink("model", path("alias"));
  EXPECT_THAT(weight_of(model_with({{"location", "parts/in"}}, "alias/m.onnx")), testing::ElementsAre(1, 2));
}

TEST_F(OnnxExternalData, ASnapshotOfHuggingFacesCache) {
  std::filesystem::create_directories(path("blobs"));
  model_with({{"location", "m.onnx_data"}}, "blobs/a1");
  file_of(raw(4.0F, 5.0F), "blobs/b2");
  std::filesystem::create_symlink("../../blobs/a1", path("model/parts/m.onnx"));
  std::filesystem::create_symlink("../../blobs/b2", path("model/parts/m.onnx_data"));
  EXPECT_THAT(weight_of(path("model/parts/m.onnx")), testing::ElementsAre(4, 5));

  std::filesystem::remove(path("blobs/b2"));
  std::filesystem::create_symlink("../other", path("blobs/b2"));
  EXPECT_THAT(refusal(path("model/parts/m.onnx")), HasSubstr("a symbolic link leads out"));
}

TEST_F(OnnxExternalData, ABareNameOutlastsAChangeOfFolder) {
  model_with({{"location", "data"}});
  const std::filesystem::path previous = std::filesystem::current_path();
  std::filesystem::current_path(path("model"));
  std::optional<OnnxFile> file;
  EXPECT_NO_THROW(file = inspect_onnx("m.onnx"));
  std::filesystem::current_path(previous);
  EXPECT_THAT(values_of(file.value().weights.at("w")), testing::ElementsAre(1, 2));
}

TEST_F(OnnxExternalData, TheSameBytesMayBeNamedOnlySoOften) {
  constexpr std::int64_t count = 1 << 20;
  std::filesystem::resize_file(path("model/data"), 4 * count);
  const auto naming = [&](int times) {
    GraphWriter graph;
    for (int i = 0; i < times; ++i)
      graph.field(5, external({{"location", "." + std::string(static_cast<std::size_t>(i + 1), '/') + "data"}},
                              std::to_string(i), count));
    return ModelWriter(graph).write(path("model/m.onnx"));
  };
  EXPECT_THAT(refusal(naming(1000)), HasSubstr("more than 4 times over"));
  const TensorFile weights = inspect_onnx(naming(2)).weights;
  for (int i = 0; i < 25; ++i) EXPECT_EQ(weights.at("1").size(), count);
}

}  // namespace
}  // namespace kiln::onnx_test
