/// \file
/// Loading and saving tensors: safetensors, GGUF, NumPy's .npy and .npz, and PyTorch checkpoints.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/metadata.h"
#include "kiln/named_tensors.h"
#include "kiln/scheme.h"
#include "kiln/tensor.h"

namespace kiln {

/// `pytorch` is what `torch.save` writes. `onnx` is the format of `OnnxFile::weights`, which `load` does not open.
enum class FileFormat : std::uint8_t { safetensors, gguf, npy, npz, pytorch, onnx };

/// The enumerator's name.
std::string to_string(FileFormat format);

/// The optional settings of `load` and `load_npy`.
struct LoadOptions {
  /// By default `at` reads a tensor into memory of its own. With true, tensors view the file's pages, so that nobody
  /// may change it in place while they live. With false, the whole file is copied at once.
  std::optional<bool> map = {};
};

/// The optional settings of `save`.
struct SaveOptions {
  /// GGUF takes any values, safetensors only strings, and NumPy's formats none.
  Metadata metadata = {};
  /// Deflates the members of an .npz. The other formats refuse it.
  bool compress = false;
};

/// What a file says of a tensor.
struct TensorInfo {
  std::string name = {};
  /// Outermost axis first, in every format.
  Shape shape = {};
  /// False, with `shape` empty, if the tensor has more than `max_rank` axes, is not dense, or its shape cannot be read.
  bool has_shape = true;
  /// The file's own name for the type, such as "BF16", "Q4_K" or "<f4".
  std::string stored_type = {};
  /// The size of the elements in that type, with any parameters, before any compression of the file.
  std::int64_t stored_bytes = 0;
  /// Absent if Kiln cannot load this tensor.
  std::optional<DType> dtype = {};
  /// Present if `dtype` is qfloat.
  std::optional<Scheme> scheme = {};
  /// Whether its description cannot be understood, rather than being of something that Kiln lacks. `at` gives the
  /// cause.
  bool damaged = false;
  /// False for an entry that is no array of numbers, such as Python objects or a text file in an .npz.
  bool numeric = true;
};

/// A tensor for `save_streamed`: what it will be, and how to make it when its turn comes.
struct LazyTensor {
  std::string name = {};
  Shape shape = {};
  DType dtype = DType::f32;
  /// Present if `dtype` is qfloat.
  std::optional<Scheme> scheme = {};
  std::function<AnyTensor()> make = {};
};

namespace detail {

struct OpenFile;

}  // namespace detail

/// An open file of named tensors. Copies are cheap, any number of threads may use it, and tensors may outlive it.
class TensorFile {
 public:
  explicit TensorFile(std::shared_ptr<const detail::OpenFile> file) : file_(std::move(file)) {}
  // Moving copies, so that no file is ever left empty.
  TensorFile(const TensorFile&) = default;
  TensorFile& operator=(const TensorFile&) = default;
  ~TensorFile() = default;

  FileFormat format() const;
  /// In the order of the file.
  const std::vector<std::string>& names() const&;
  std::vector<std::string> names() const&& { return names(); }
  const Metadata& metadata() const&;
  Metadata metadata() const&& { return metadata(); }
  bool contains(std::string_view name) const;

  /// Reads no elements. Throws `FileError` if there is no such tensor.
  [[nodiscard]] TensorInfo info(std::string_view name) const;

  /// A new tensor on each call: a write to it reaches neither the file nor another tensor. Throws `FileError` if there
  /// is no such tensor, if Kiln cannot load it, or if the file was changed in place since `load`.
  [[nodiscard]] AnyTensor at(std::string_view name) const;

  /// As `at`, and throws `ShapeError` for another rank and `TypeError` for another kind.
  template <int Rank, Kind K = Float>
  [[nodiscard]] Tensor<Rank, K> get(std::string_view name) const {
    return detail::typed<Rank, K>(checked(name, Rank, K));
  }

  /// Every tensor, as `save` and `Optimizer::set_state` take them. Entries that are not `numeric` are left out.
  [[nodiscard]] std::map<std::string, AnyTensor> tensors() const;

 private:
  AnyTensor checked(std::string_view name, int rank, Kind kind) const;

  std::shared_ptr<const detail::OpenFile> file_;
};

/// Opens a file of any `FileFormat`, known by its content, or the index or folder of a sharded model. Any part of a
/// split GGUF model opens all of it. The one tensor of an .npy is named "arr_0". Throws `FileError`.
[[nodiscard]] TensorFile load(const std::string& path, const LoadOptions& options = {});

/// Writes the format that the extension names, in any letter case: .safetensors, .gguf, .npz, or .npy for one tensor.
/// The first takes any quantized tensor that lines up with its scheme, and the second those of its own types. The file
/// is replaced whole or not at all. Throws `FileError`.
void save(const std::string& path, const NamedTensors& tensors, const SaveOptions& options = {});
void save(const std::string& path, const std::map<std::string, AnyTensor>& tensors, const SaveOptions& options = {});
void save(const std::string& path, std::initializer_list<NamedTensors::value_type> tensors,
          const SaveOptions& options = {});

/// As `save`, with only one tensor in memory at a time. Each `make` is called once, in order. If one throws, or gives
/// another tensor than was described, the file is not replaced.
void save_streamed(const std::string& path, const std::vector<LazyTensor>& tensors, const SaveOptions& options = {});

/// Whether `save` takes this entry of metadata, as far as its type, its encoding and the format's own keys go.
[[nodiscard]] bool can_store(FileFormat format, const std::string& key, const MetadataValue& value);
/// Whether it takes tensors of this scheme.
[[nodiscard]] bool can_store(FileFormat format, const Scheme& scheme);

/// The tensor of an .npy file. Throws `FileError`.
[[nodiscard]] AnyTensor load_npy(const std::string& path, const LoadOptions& options = {});

/// Writes an .npy file, whatever the extension. Throws `FileError`.
void save_npy(const std::string& path, const AnyTensor& tensor);

}  // namespace kiln
