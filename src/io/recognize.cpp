#include "io/recognize.h"

#include "io/common/errors.h"
#include "io/common/foreign_formats.h"
#include "io/gguf/gguf.h"
#include "io/numpy/npy.h"
#include "io/pytorch/checkpoint.h"

namespace kiln::detail::io {
namespace {

using std::string_view_literals::operator""sv;

bool starts_json_object(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text[first] == '{';
}

bool is_plain_text(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c == '\n' || c == '\r' || (c >= ' ' && c < 0x7F); });
}

/// At first torch.save wrote a tar archive of four members. Extended headers may come before each.
bool is_tar_checkpoint(const Source& source) {
  constexpr std::size_t record = 512;
  const std::string start = source.start(8 * record);
  for (std::size_t i = 0; i + record <= start.size(); i += record) {
    const std::string_view header = std::string_view(start).substr(i, record);
    const std::string_view name = header.substr(0, header.find('\0'));
    const bool is_member = name == "sys_info" || name == "pickle" || name == "tensors" || name == "storages";
    if (is_member && header.substr(257).starts_with("ustar")) return true;
  }
  return false;
}

}  // namespace

Container recognize(const Source& source) {
  const std::string first_bytes = source.start(512);
  std::string_view start = first_bytes;
  if (start.empty()) fail_load(source.path(), "the file is empty");
  // safetensors has no magic, and its header's length can look like any other's, so it goes first.
  const bool has_json_header = start.size() > 8 && starts_json_object(start.substr(8));
  if (has_json_header && start.substr(4, 4) == "\0\0\0\0"sv) return Container::safetensors;
  if (start.starts_with(gguf_magic)) return Container::gguf;
  if (start.starts_with(npy_magic)) return Container::npy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Container::zip;
  if (is_legacy_checkpoint(source)) return Container::legacy_checkpoint;
  // Editors on Windows start text with a byte-order mark.
  if (start.starts_with("\xef\xbb\xbf") && start.size() > 3) start.remove_prefix(3);
  if (starts_json_object(start)) return Container::json;

  if (is_tar_checkpoint(source)) {
    fail_load(source.path(),
              "this is a checkpoint in PyTorch's oldest format, a tar archive, which Kiln does not read; load it in "
              "PyTorch and save it again");
  }
  if (const std::string_view format = foreign_format(start); !format.empty())
    fail_load(source.path(), "this is {}", format);
  if (start.front() == '\x08' && source.path().ends_with(".onnx")) {
    fail_load(source.path(), "this is an ONNX model, which `OnnxModel` runs; `inspect_onnx` gives its weights");
  }
  // Eight bytes of text are not the length of a header, however damaged.
  if (has_json_header && !is_plain_text(first_bytes.substr(0, 8))) return Container::safetensors;
  if (start.size() <= 8)
    fail_load(source.path(), "the file is cut off: {} bytes are too few for any format", start.size());
  fail_load(source.path(), "this is not safetensors, GGUF, .npy, .npz or a PyTorch checkpoint: it starts with {}",
            in_quotes(start.substr(0, 24)));
}

}  // namespace kiln::detail::io
