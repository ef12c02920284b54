// What happens to open files and loaded tensors when the file on the disk changes.
#include <sys/resource.h>

#include "io/common/input_file.h"
#include "io/scratch_files.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

class ChangedFiles : public ScratchFiles {
 protected:
  static constexpr std::array names = {"a.safetensors", "a.gguf", "a.npy", "a.npz"};
  /// Files with this many rows of 256 elements are small enough to be copied at once, or too large for that.
  static constexpr std::array<std::int64_t, 2> row_counts = {2, detail::io::InputFile::small_bytes / 256};

  std::string saved(const std::string& name, std::int64_t rows, double value) const {
    save(path(name), {{"arr_0", full({rows, 256}, value)}});
    return path(name);
  }

  /// As `cp` does it, in place.
  static void overwrite(const std::string& file, const std::string& bytes) {
    std::ofstream(file, std::ios::binary) << bytes;
  }
};

TEST_F(ChangedFiles, ALoadedTensorOwnsItsMemory) {
  for (const std::string name : names) {
    const std::string sevens = bytes_in(saved(name, 256, 7));
    for (const std::string& replacement : {sevens, std::string()}) {
      const Tensor<2> w = load(saved(name, 256, 1)).get<2>("arr_0");
      const Tensor<2> twice = w * 2;
      overwrite(path(name), replacement);
      expect_all(w, 1);
      expect_all(twice, 2);
    }
  }
}

TEST_F(ChangedFiles, NothingComputedFromAMappedTensorRefersToTheFile) {
  const Tensor<2> w = load(saved("a.safetensors", 256, 1), {.map = true}).get<2>("arr_0");
  const Tensor<2> x = ones({256, 256}).require_grad();
  const Tensor<0> loss = sum(matmul(x, w) * w);
  const std::vector<std::pair<AnyTensor, double>> results = {{w.clone(), 1},        {w * 2, 2},
                                                             {w.require_grad(), 1}, {w.detach(), 1},
                                                             {w.to(DType::f32), 1}, {w.to(DType::f16), 1},
                                                             {w.contiguous(), 1},   {w.transpose().clone(), 1},
                                                             {matmul(w, w), 256},   {w.to(Device::cpu()), 1}};
  const Tensor<2> assigned = zeros({256, 256});
  assigned.assign(w);
  overwrite(path("a.safetensors"), "");
  for (const auto& [result, value] : results) expect_all(result, value);
  expect_all(assigned, 1);
  expect_all(backward(loss)[x], 256);
}

TEST_F(ChangedFiles, NothingMadeOfAMappedQuantizedTensorRefersToTheFile) {
  for (const auto& [name, scheme] : {std::pair("a.gguf", Scheme::q4_0()),
                                     {"a.safetensors", Scheme::int8_affine().per_block(32)},
                                     {"b.safetensors", Scheme::int4_symmetric().per_block(32)}}) {
    const Tensor<2> q = quantize(counting({1024, 256}).as<2>(), scheme);
    const Tensor<2> x = ones({8, 256}).require_grad();
    const auto made_of = [&](const Tensor<2>& w) {
      return std::vector<AnyTensor>{
          w.clone(),   w.narrow(0, 2, 600).detach(), w.transpose().clone(), w * 2, codes(w), w.require_grad(),
          linear(x, w)};
    };
    save(path(name), {{"q", q}});
    const std::int64_t live = memory_stats().live_bytes;
    const Tensor<2> mapped = load(path(name), {.map = true}).get<2>("q");
    EXPECT_LT(memory_stats().live_bytes - live, q.byte_size() / 2);
    const std::vector<AnyTensor> found = made_of(mapped);
    overwrite(path(name), "");

    const std::vector<AnyTensor> expected = made_of(q);
    for (std::size_t i = 0; i < found.size(); ++i)
      expect_identical(found[i].to(DType::f32), expected[i].to(DType::f32));
    expect_identical(backward(sum(found.back().as<2>()))[x], backward(sum(expected.back().as<2>()))[x]);
  }
}

TEST_F(ChangedFiles, AtThrowsAfterAChangeInPlace) {
  for (const std::string name : names) {
    for (const std::int64_t rows : row_counts) {
      const std::string sevens = bytes_in(saved(name, rows, 7));
      for (const LoadOptions& options : {LoadOptions{}, {.map = true}}) {
        const TensorFile file = load(saved(name, rows, 1), options);
        overwrite(path(name), sevens.substr(0, 200));
        EXPECT_ERROR(FileError, "changed in place", file.at("arr_0"));
      }
    }
  }
}

TEST_F(ChangedFiles, AChangeThatKeepsTheSizeAndTheTimeNeverShows) {
  for (const std::string name : names) {
    for (const std::int64_t rows : row_counts) {
      const std::string sevens = bytes_in(saved(name, rows, 7));
      for (const bool restores_time : {false, true}) {
        const TensorFile file = load(saved(name, rows, 1));
        const auto time = std::filesystem::last_write_time(path(name));
        overwrite(path(name), sevens);
        if (restores_time) std::filesystem::last_write_time(path(name), time);
        try {
          expect_all(file.at("arr_0"), 1);
        } catch (const FileError& error) {
          EXPECT_NE(std::string(error.what()).find("changed in place"), std::string::npos);
        }
      }
    }
  }
}

TEST_F(ChangedFiles, ChangesToNamesAndPermissionsAreHarmless) {
  for (const std::string name : names) {
    for (const std::int64_t rows : row_counts) {
      const TensorFile file = load(saved(name, rows, 1));
      std::filesystem::permissions(path(name), std::filesystem::perms{0600});
      expect_all(file.at("arr_0"), 1);
      std::filesystem::create_hard_link(path(name), path("link"));
      std::filesystem::rename(path("link"), path("moved"));
      saved(name, rows, 7);
      expect_all(file.at("arr_0"), 1);
      std::filesystem::remove(path("moved"));
      expect_all(file.at("arr_0"), 1);
    }
  }
}

TEST_F(ChangedFiles, LoadedTensorsHoldNoMappings) {
  const std::string file = saved("a.npy", row_counts[1], 1);
  const AnyTensor large = load_npy(file);
  const AnyTensor small = load_npy(saved("b.npy", 1, 1), {.map = true});
  EXPECT_EQ(bytes_in("/proc/self/maps").find(folder), std::string::npos);
}

TEST_F(ChangedFiles, OpenFilesDoNotUseUpTheDescriptors) {
  const std::array files = {saved("small.npy", 1, 1), saved("medium.npy", 100, 2), saved("large.npy", 1100, 3)};
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit few = {64, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  std::vector<TensorFile> open;
  EXPECT_NO_THROW(for (std::size_t i = 0; i < 150; ++i) open.push_back(load(files[i % 3])));
  setrlimit(RLIMIT_NOFILE, &before);

  ASSERT_EQ(open.size(), 150);
  expect_all(open[149].at("arr_0").slice(-1), 3);
  for (const char* name : {"small.npy", "medium.npy", "large.npy"}) saved(name, 1, 7);
  expect_all(open[147].at("arr_0"), 1);
  expect_all(open[148].at("arr_0"), 2);
  EXPECT_ERROR(FileError, "load it again", open[149].at("arr_0"));
}

}  // namespace
}  // namespace kiln::test
