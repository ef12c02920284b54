// Each format's reader and writer. All throw `FileError`.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/common/entry.h"
#include "io/common/sink.h"
#include "io/common/source.h"
#include "kiln/files.h"

namespace kiln::detail::io {

/// The name of the tensor of an .npy, which is NumPy's for an array that was given none.
inline constexpr const char* npy_tensor_name = "arr_0";

Contents read_safetensors(const Source& source);
Contents read_gguf(const Source& source);
/// One entry, named `npy_tensor_name`.
Contents read_npy(const Source& source);
Contents read_checkpoint(const Source& source);
/// For a file that starts as a zip archive does: a checkpoint or an .npz, as its members say.
Contents read_zip(const Source& source);

/// By content, any one of the above. It opens no other file.
Contents read_any(const Source& source);

/// The index of a sharded model: for each tensor the file that holds it, which is within the index's folder.
struct ShardIndex {
  std::map<std::string, std::string> shard_of;
};

ShardIndex read_shard_index(const Source& source);

/// What `load` returns for `contents`.
TensorFile opened(const std::string& path, Contents contents);

// Writers are given tensors under at most `max_tensors` distinct names, which may be any bytes. They make each once and
// in order, and it is then as it was described. Only the first two get quantized ones, which line up with their
// schemes.

void write_safetensors(Sink& sink, const LazyTensors& tensors, const Metadata& given_metadata);
void write_gguf(Sink& sink, const LazyTensors& tensors, const Metadata& metadata);
void write_npy(Sink& sink, const LazyTensor& tensor);
void write_npz(Sink& sink, const LazyTensors& tensors, bool compress);

}  // namespace kiln::detail::io
