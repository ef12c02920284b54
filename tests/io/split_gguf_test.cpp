// GGUF models that are split into several files.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "io/scratch_files.h"
#include "kiln/kiln.h"
#include "support/data.h"

namespace kiln::test {
namespace {

/// A model of three tensors in three parts, of which the first has only metadata.
class SplitGguf : public ScratchFiles {
 protected:
  void SetUp() override {
    ScratchFiles::SetUp();
    save_part(1, {}, {{"general.name", "tiny"}});
    save_part(2, {{"b", floats({1, 2})}, {"a", quantize(ones({2, 32}), Scheme::q8_0())}});
    save_part(3, {{"c", floats({3})}});
  }

  std::string part(int number) const { return path("m-0000" + std::to_string(number) + "-of-00003.gguf"); }

  /// `metadata` overrides the usual keys.
  void save_part(int number, const NamedTensors& tensors, Metadata metadata = {}) const {
    metadata.insert({{"split.no", static_cast<std::uint16_t>(number - 1)},
                     {"split.count", std::uint16_t{3}},
                     {"split.tensors.count", 3}});
    save(part(number), tensors, {.metadata = metadata});
  }

  /// Hides a key from the reader, by changing its first letter.
  void hide_key(int number, const std::string& key) const {
    std::string bytes = bytes_in(part(number));
    bytes.at(bytes.find(key)) = 'x';
    std::ofstream(part(number), std::ios::binary) << bytes;
  }
};

TEST_F(SplitGguf, OpensAsOneFromEveryPart) {
  for (const int number : {1, 2, 3}) {
    for (const LoadOptions& options : {LoadOptions{}, {.map = false}, {.map = true}}) {
      const TensorFile model = load(part(number), options);
      EXPECT_EQ(model.format(), FileFormat::gguf);
      EXPECT_EQ(model.names(), (std::vector<std::string>{"b", "a", "c"}));
      EXPECT_EQ(model.metadata(), (Metadata{{"general.name", "tiny"}, {"general.quantization_version", 2U}}));
      expect_tensor(model.at("b"), {2}, {1, 2});
      expect_tensor(model.at("c"), {1}, {3});
      EXPECT_EQ(scheme_of(model.at("a")), Scheme::q8_0());
    }
  }
}

TEST_F(SplitGguf, AFileThatIsNotNamedAndMarkedAsAPartOpensAlone) {
  std::filesystem::copy_file(part(3), path("alone.gguf"));
  EXPECT_EQ(load(path("alone.gguf")).names(), std::vector<std::string>{"c"});
  EXPECT_EQ(load(path("alone.gguf")).metadata().at("split.no").as<int>(), 2);
  save_part(1, {{"merged", floats({1})}}, {{"split.count", std::uint16_t{0}}});
  EXPECT_EQ(load(part(1)).names(), std::vector<std::string>{"merged"});
  save(part(1), {{"plain", floats({1})}});
  EXPECT_EQ(load(part(1)).names(), std::vector<std::string>{"plain"});
}

TEST_F(SplitGguf, LaterPartsMayOrMayNotHaveTheAlignmentOfTheFirst) {
  save_part(1, {}, {{"general.alignment", 4096U}});
  save_part(3, {{"c", floats({3})}}, {{"general.alignment", 4096U}});
  hide_key(3, "general.alignment");
  for (const int number : {1, 3}) {
    expect_tensor(load(part(number)).at("b"), {2}, {1, 2});
    expect_tensor(load(part(number)).at("c"), {1}, {3});
  }
}

TEST_F(SplitGguf, LaterPartsMayOrMayNotHaveASmallAlignment) {
  save_part(1, {}, {{"general.alignment", 8U}});
  // The names give the header every length modulo 32.
  for (std::string name = "c"; name.size() <= 32; name += 'c') {
    save_part(3, {{name, floats({3})}}, {{"general.alignment", 8U}});
    hide_key(3, "general.alignment");
    const TensorFile model = load(part(3));
    expect_tensor(model.at("b"), {2}, {1, 2});
    expect_tensor(model.at(name), {1}, {3});
  }
}

TEST_F(SplitGguf, TheQuantizationVersionOfTheFirstPartCountsForAll) {
  save_part(1, {}, {{"general.quantization_version", 1U}});
  hide_key(2, "general.quantization_version");
  EXPECT_ERROR(FileError, "general.quantization_version is \"1\"", load(part(2)).at("a"));
}

TEST_F(SplitGguf, APartThatDoesNotBelongIsNamed) {
  const NamedTensors own = {{"c", floats({3})}};
  const auto expect_refused = [&](const std::string& cause) {
    for (const int number : {1, 2}) EXPECT_ERROR(FileError, cause, load(part(number)));
  };
  const std::string third = "m-00003-of-00003.gguf: ";
  save_part(3, own, {{"split.no", 1}});
  expect_refused(third + "it is named as part 3 of 3, but its metadata says part 2 of 3");
  save_part(3, own, {{"split.count", ~std::uint64_t{0}}});
  expect_refused(third + "it is named as part 3 of 3, but its metadata says part 3 of");
  save_part(3, own, {{"split.no", "2"}});
  expect_refused(third + "it is named as a part of a split model, but lacks the integer split.no");
  save_part(3, own, {{"split.tensors.count", 4}});
  expect_refused(third + "this part is of another model: its split.tensors.count is \"4\"");
  save_part(3, own, {{"general.name", "other"}});
  expect_refused(third + "this part is of another model: its general.name is \"other\"");
  save_part(3, {{"b", floats({3})}});
  expect_refused(third + "tensor \"b\" is already in \"m-00002-of-00003.gguf\"");
  save_part(3, {});
  expect_refused("hold 2 tensors, but their split.tensors.count is 3");

  save_part(3, own);
  std::filesystem::resize_file(part(3), std::filesystem::file_size(part(3)) - 30);
  expect_refused(third + "the file is cut off");
  save(path("other.safetensors"), own);
  std::filesystem::rename(path("other.safetensors"), part(3));
  expect_refused(third + "this part of a split model is not a GGUF file");
  std::filesystem::remove(part(3));
  expect_refused("split into 3 parts, and \"m-00003-of-00003.gguf\" is missing");
}

}  // namespace
}  // namespace kiln::test
