// What saving does in every format: streaming, and replacing a file without losing it.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/common/medium.h"
#include "io/scratch_files.h"
#include "kiln/arithmetic.h"
#include "kiln/buffer.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/files.h"
#include "kiln/quantization.h"
#include "ops/element_stream.h"
#include "platform/atomic_file.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

class Saving : public ScratchFiles {
 protected:
  static constexpr std::array names = {"a.safetensors", "a.gguf", "a.npy", "a.npz"};

  bool has_unnamed_files() const { return detail::File(::open(folder.c_str(), O_TMPFILE | O_WRONLY, 0600)).is_open(); }

  /// The status of a child process that saves more than it may write. It exits with 0 on a `FileError`.
  static int status_past_size_limit(const std::string& file, void (*on_limit)(int)) {
    const AnyTensor large = counting({2000});
    const pid_t child = ::fork();
    if (child == 0) {
      const rlimit limit = {4096, 4096};
      ::setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, on_limit);
      try {
        save(file, {{"x", large}});
      } catch (const FileError&) {
        ::_exit(0);
      }
      ::_exit(1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    return status;
  }
};

TEST_F(Saving, AViewIsSavedInLogicalOrder) {
  const AnyTensor x = counting({2, 3}).require_grad();
  for (const char* name : names) {
    for (const AnyTensor& view : {x.transpose(), x.flip(1), x.slice(1), x.slice(0, 1).expand({2, 2}), x.slice(1, 1)}) {
      save(path(name), {{"arr_0", view}});
      expect_identical(load(path(name)).at("arr_0"), view);
    }
  }
}

TEST_F(Saving, StreamsWithNoSecondCopy) {
  const auto x = arange(3'300'000).to<Float>().reshape({3, 1100, 1000}).eval();
  const std::vector<AnyTensor> cases = {x, x.flip(2), x.permute({2, 0, 1}), x * 2,
                                        AnyTensor(x.swap_dims(1, 2)).to(DType::f64)};
  for (const AnyTensor& tensor : cases) {
    const Meter meter;
    std::string bytes;
    detail::ElementStream stream(tensor);
    for (auto piece = stream.next(); !piece.empty(); piece = stream.next()) {
      EXPECT_LE(meter.live_bytes(), detail::ElementStream::piece_bytes);
      bytes += detail::io::as_text(piece);
    }
    const AnyTensor whole = tensor.clone().eval();
    const void* expected = whole.dtype() == DType::f32 ? static_cast<const void*>(whole.buffer<float>().data())
                                                       : whole.buffer<double>().data();
    EXPECT_TRUE(bytes ==
                std::string_view(static_cast<const char*>(expected), static_cast<std::size_t>(whole.byte_size())));
  }
}

TEST_F(Saving, OverALoadedFileIsSafe) {
  for (const char* name : names) {
    save(path(name), {{"arr_0", counting({3})}});
    const TensorFile old = load(path(name));
    save(path(name), {{"arr_0", old.at("arr_0").flip(0)}});
    expect_values(load(path(name)).at("arr_0"), {2, 1, 0});
    save(path(name), old.tensors());
    expect_values(old.at("arr_0"), {0, 1, 2});
    expect_values(load(path(name)).at("arr_0"), {0, 1, 2});
  }
  EXPECT_EQ(file_count(), std::ssize(names));
}

TEST_F(Saving, AFailedWriteOrAKillLeavesOnlyTheOldFile) {
  for (const char* name : names) {
    const std::string file = file_of("old", name);
    const std::ptrdiff_t before = file_count();
    EXPECT_EQ(status_past_size_limit(file, SIG_IGN), 0);
    EXPECT_EQ(file_count(), before);
    const int status = status_past_size_limit(file, [](int) { std::raise(SIGKILL); });
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    EXPECT_EQ(bytes_in(file), "old");
    status_past_size_limit(path(std::string("new_") + name), [](int) { std::raise(SIGKILL); });
    if (has_unnamed_files()) {
      EXPECT_EQ(file_count(), before);
    }
  }
}

TEST_F(Saving, WithoutUnnamedFilesTheNextSaveRemovesWhatAKillLeft) {
  using detail::AtomicFile;
  const std::string file = file_of("old");
  const pid_t child = ::fork();
  if (child == 0) {
    const AtomicFile killed(file, AtomicFile::Temporary::named);
    std::raise(SIGKILL);
  }
  ::waitpid(child, nullptr, 0);
  EXPECT_EQ(file_count(), 2);
  {
    // Saves that are still running leave each other alone.
    AtomicFile first(file, AtomicFile::Temporary::named);
    AtomicFile second(file, AtomicFile::Temporary::named);
    const AtomicFile abandoned(file, AtomicFile::Temporary::named);
    first.write(detail::io::bytes_of("first"));
    second.write(detail::io::bytes_of("second"));
    second.commit();
    EXPECT_EQ(bytes_in(file), "second");
    first.commit();
  }
  EXPECT_EQ(bytes_in(file), "first");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Saving, StreamedTensorsAreMadeOneAtATime) {
  const AnyTensor x = counting({64, 64});
  const Scheme scheme = Scheme::int4_affine().per_channel(-2);
  for (const std::string name : {"a.safetensors", "a.gguf", "a.npz"}) {
    NamedTensors expected = {{"narrow", x.to(DType::i16).eval()}, {"wide", x.to(DType::f64).eval()}};
    if (name == "a.safetensors") expected.emplace_back("codes", quantize(x.as<2>(), scheme));
    std::vector<LazyTensor> lazy;
    std::size_t made = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const AnyTensor& value = expected[i].second;
      lazy.push_back({expected[i].first, value.shape(), value.dtype(), i == 2 ? std::optional(scheme) : std::nullopt,
                      [&, i, meter = std::make_shared<Meter>()] {
                        EXPECT_TRUE(made++ == i && meter->live_bytes() == 0);
                        return i == 2 ? AnyTensor(quantize(x.as<2>(), scheme))
                                      : x.to(expected[i].second.dtype()).eval();
                      }});
    }
    save_streamed(path(name), lazy);
    save(path("whole_" + name), expected);
    EXPECT_TRUE(made == expected.size() && bytes_in(path(name)) == bytes_in(path("whole_" + name)));
    lazy[1].dtype = DType::f32;
    made = 0;
    EXPECT_ERROR(FileError, "described as [64, 64] of f32, but is [64, 64] of f64", save_streamed(path(name), lazy));
    EXPECT_TRUE(bytes_in(path(name)) == bytes_in(path("whole_" + name)));
  }
  EXPECT_ERROR(FileError, "no function", save_streamed(path("a.npy"), {{.name = "x"}}));
}

TEST_F(Saving, FollowsLinksAndKeepsPermissions) {
  std::filesystem::create_symlink("target", path("link.gguf"));
  save(path("link.gguf"), {});
  std::filesystem::permissions(path("target"), std::filesystem::perms{0640});
  save(path("link.gguf"), {{"x", counting({1})}});
  EXPECT_TRUE(std::filesystem::is_symlink(path("link.gguf")));
  EXPECT_TRUE(load(path("target")).contains("x"));
  EXPECT_EQ(std::filesystem::status(path("target")).permissions(), std::filesystem::perms{0640});
}

TEST_F(Saving, RefusesWhatWouldBeLost) {
  const AnyTensor x = counting({2});
  EXPECT_ERROR(FileError, "extension", save(path("a.txt"), {{"x", x}}));
  EXPECT_ERROR(FileError, "does not write PyTorch", save(path("a.pt"), {{"x", x}}));
  EXPECT_ERROR(FileError, "two tensors are named", save(path("a.gguf"), {{"x", x}, {"x", x}}));
  EXPECT_ERROR(FileError, "no value", save(path("a.gguf"), {{"x", AnyTensor()}}));
  EXPECT_ERROR(FileError, "dequantize", save(path("a.npz"), {{"x", quantize(counting({2}), Scheme::int8_affine())}}));
  EXPECT_ERROR(FileError, "one tensor", save(path("a.npy"), {{"x", x}, {"y", x}}));
  EXPECT_ERROR(FileError, "no metadata", save(path("a.npz"), {{"x", x}}, {.metadata = {{"k", "v"}}}));
  EXPECT_ERROR(FileError, "only .npz", save(path("a.gguf"), {{"x", x}}, {.compress = true}));
  EXPECT_ERROR(FileError, "No such file", save(path("absent/a.gguf"), {{"x", x}}));
  EXPECT_ERROR(FileError, "folder", save_npy(folder, x));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Saving, ComplexTensorsAreKeptWholeOrRefused) {
  // Several pieces, of which some are pending and some strided.
  const std::int64_t rows = detail::ElementStream::piece_bytes / 16 + 1;
  const Tensor<dynamic> x = counting({rows, 2});
  const AnyTensor z = make_complex(x, -x);
  for (const AnyTensor& each : {z, z.transpose().flip(0), z.slice(1, 1), z.narrow(0, 0, 0)}) {
    save(path("a.safetensors"), {{"byte", ints({1}, {1}, DType::u8)}, {"z", each}});
    expect_identical(as_real(load(path("a.safetensors")).at("z")), as_real(each));
  }
  const AnyTensor wide = z.narrow(0, 0, 3).to(DType::c128);
  save_npy(path("a.npy"), wide);
  expect_identical(as_real(load_npy(path("a.npy"), {.map = true})), as_real(wide));
  EXPECT_ERROR(FileError, "tensor \"z\": safetensors has no c128; use .npz",
               save(path("a.safetensors"), {{"z", wide}}));
  EXPECT_ERROR(FileError, "tensor \"z\": GGUF has no complex numbers; use .npz", save(path("a.gguf"), {{"z", z}}));
}

}  // namespace
}  // namespace kiln::test
