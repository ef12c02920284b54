// What loading does in every format: mapping, sharded models, errors, and the saved states of optimizers.
#include <sys/stat.h>

#include "io/scratch_files.h"
#include "kiln/arithmetic.h"
#include "kiln/files.h"
#include "kiln/optimizers.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/fixtures.h"

namespace kiln::test {
namespace {

using Loading = ScratchFiles;

TEST_F(Loading, AMappedFileTakesNoMemory) {
  std::string header = R"({"x":{"dtype":"F32","shape":[32768,16384],"data_offsets":[0,2147483648]}})";
  header.resize(120, ' ');
  const std::string file = file_of(safetensors_bytes(header, raw(3.0F)));
  std::filesystem::resize_file(file, 128 + (1ULL << 31U));
  const Meter meter;
  const AnyTensor x = load(file, {.map = true}).at("x");
  EXPECT_EQ(meter.live_bytes() + meter.bytes_copied() + meter.elements(), 0);
  expect_values(x.slice(0, Range{0, 2}), {3, 0});
  expect_values(x.slice(-1, -1), {0});
}

TEST_F(Loading, AWriteReachesNeitherTheFileNorAnotherTensor) {
  for (const char* name : {"a.safetensors", "a.gguf", "a.npy", "a.npz"}) {
    save(path(name), {{"arr_0", counting({3})}});
    const std::string before = bytes_in(path(name));
    for (const LoadOptions& options : {LoadOptions{}, {.map = true}, {.map = false}}) {
      const TensorFile file = load(path(name), options);
      const AnyTensor first = file.at("arr_0");
      const AnyTensor second = file.at("arr_0");
      first.slice(1).fill(9);
      expect_values(first, {0, 9, 2});
      expect_values(second, {0, 1, 2});
      second.fill(5);
      expect_values(file.at("arr_0"), {0, 1, 2});
    }
    EXPECT_EQ(bytes_in(path(name)), before);
  }
}

TEST_F(Loading, ACopySurvivesChangesToTheFile) {
  save(path("a.gguf"), {{"x", counting({3})}});
  const TensorFile file = load(path("a.gguf"), {.map = false});
  std::filesystem::resize_file(path("a.gguf"), 0);
  expect_values(file.at("x"), {0, 1, 2});
}

TEST_F(Loading, EveryTruncationIsAFileError) {
  for (const char* name : {"a.safetensors", "a.gguf"}) {
    save(path(name), {{"a", counting({2, 3})}, {"b", counting({8})}}, {.metadata = {{"key", "value"}}});
    const std::string whole = bytes_in(path(name));
    for (std::size_t size = 1; size < whole.size(); ++size) {
      EXPECT_ERROR(FileError, "cut off", load(file_of(whole.substr(0, size))));
    }
  }
}

TEST_F(Loading, ErrorsNameThePathAndTheCause) {
  EXPECT_ERROR(FileError, "load: " + path("absent") + ": No such file", load(path("absent")));
  EXPECT_ERROR(FileError, "empty", load(file_of("")));
  EXPECT_ERROR(FileError, "Git LFS pointer",
               load(file_of("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")));
  EXPECT_ERROR(FileError, "git-annex pointer", load(file_of("/annex/objects/SHA256E-s1--0\n")));
  EXPECT_ERROR(FileError, "HTML", load(file_of("\n<!doctype html><html>")));
  EXPECT_ERROR(FileError, "HDF5", load(file_of("\x89HDF\r\n\x1a\n")));
  EXPECT_ERROR(FileError, "weight_map", load(file_of(R"({"error": "denied"})")));
  EXPECT_ERROR(FileError, "starts with \"Entry not found\"", load(file_of("Entry not found")));
  EXPECT_ERROR(FileError, "NUL", load(folder + '\0'));
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_ERROR(FileError, "not a regular file", load(path("pipe")));

  save(path("a.gguf"), {{"x", counting({3})}});
  const TensorFile file = load(path("a.gguf"));
  EXPECT_FALSE(file.contains("y"));
  EXPECT_ERROR(FileError, "named \"y\"", file.at("y"));
  EXPECT_ERROR(ShapeError, "tensor \"x\"", file.get<2>("x"));
  EXPECT_ERROR(TypeError, "tensor \"x\"", file.get<1, Int>("x"));
  EXPECT_ERROR(FileError, "not an .npy", load_npy(path("a.gguf")));
}

TEST_F(Loading, AShardedModelOpensFromItsIndexOrFolderThroughLinks) {
  std::filesystem::create_directory(path("model"));
  save(path("1.safetensors"), {{"z", floats({1})}, {"unlisted", floats({2})}}, {.metadata = {{"format", "pt"}}});
  save(path("model/2.safetensors"), {{"a", floats({3})}, {"z", floats({-1})}});
  std::filesystem::create_symlink("../1.safetensors", path("model/1.safetensors"));
  file_of(R"({"metadata": {"total_size": 8}, "weight_map": {"a": "2.safetensors", "z": "1.safetensors"}})", "blob");
  std::filesystem::create_symlink("../blob", path("model/model.safetensors.index.json"));
  for (const char* name : {"model", "model/", "model/model.safetensors.index.json"}) {
    const TensorFile file = load(path(name));
    EXPECT_EQ(file.names(), (std::vector<std::string>{"z", "unlisted", "a"}));
    expect_values(file.at("z"), {1});
    expect_values(file.at("a"), {3});
    EXPECT_EQ(file.metadata().at("format"), "pt");
  }
}

TEST_F(Loading, AnIndexMayStartWithAByteOrderMark) {
  save(path("1.safetensors"), {{"a", floats({1})}});
  expect_values(load(file_of("\xef\xbb\xbf\r\n{\"weight_map\": {\"a\": \"1.safetensors\"}}")).at("a"), {1});
  EXPECT_ERROR(FileError, "UTF-16", load(file_of("\xff\xfe{")));
}

TEST_F(Loading, AnIndexMustLeadToItsTensorsWithinItsFolder) {
  save(path("1.safetensors"), {{"a", floats({1})}});
  const auto through = [&](const std::string& shard) {
    return load(file_of(R"({"weight_map": {"b": ")" + shard + "\"}}"));
  };
  EXPECT_ERROR(FileError, "not in its shard", through("1.safetensors"));
  EXPECT_ERROR(FileError, "2.safetensors: No such file", through("2.safetensors"));
  EXPECT_ERROR(FileError, "within the index's folder", through("a/../../1.safetensors"));
  EXPECT_ERROR(FileError, "within the index's folder", through(path("1.safetensors")));
  EXPECT_ERROR(FileError, "not a file of tensors", through("file"));
}

TEST_F(Loading, AFolderMustHoldOneWholeModel) {
  EXPECT_ERROR(FileError, "the folder has no", load(folder));
  save(path("model-00001-of-00002.safetensors"), {{"a", floats({1})}});
  EXPECT_ERROR(FileError, "not its index", load(folder));
  std::filesystem::rename(path("model-00001-of-00002.safetensors"), path("adapter.safetensors"));
  expect_values(load(folder).at("a"), {1});
  save(path("other.safetensors"), {});
  EXPECT_ERROR(FileError, "name one", load(folder));
  save(path("model.safetensors"), {{"a", floats({2})}});
  expect_values(load(folder).at("a"), {2});
}

// Kiln 0.1.0 wrote these files, after the first two steps below. Users have such files, so they are never remade.
template <class Method, class Options>
void expect_released_state_to_resume(const std::string& name, const Options& options) {
  SCOPED_TRACE(name);
  const auto step = [](Optimizer& optimizer, const std::vector<AnyTensor>& x) {
    optimizer.step(backward(sum(square(x[0].as<1>())) + sum(square(x[1].as<1>()))));
  };
  const std::vector<AnyTensor> leaves = {floats({1, -2, 3}).require_grad(),
                                         floats({4, 5}, {2}, DType::bf16).require_grad(), floats({6}).require_grad()};
  Method uninterrupted(leaves, options);
  uninterrupted.set_learning_rate(0.125);
  step(uninterrupted, leaves);
  step(uninterrupted, leaves);
  // That release kept no master weights.
  auto state = uninterrupted.state();
  state.erase("1.master_weights");
  uninterrupted.set_state(state);

  std::vector<AnyTensor> copies = leaves;
  for (AnyTensor& copy : copies) copy = copy.detach().require_grad();
  Method resumed(copies, options);
  resumed.set_state(load(fixture_path("written_by_kiln/" + name)).tensors());
  step(uninterrupted, leaves);
  step(resumed, copies);
  for (std::size_t i = 0; i < leaves.size(); ++i) expect_near(copies[i], leaves[i].to_vector<double>(), 1e-6);
}

TEST_F(Loading, OptimizersGoOnFromTheStatesOfTheFirstRelease) {
  expect_released_state_to_resume<AdamW>("adamw.safetensors", AdamWOptions{});
  expect_released_state_to_resume<Sgd>("sgd.safetensors", SgdOptions{.momentum = 0.5});
}

}  // namespace
}  // namespace kiln::test
