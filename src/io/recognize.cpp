#include "io/recognize.h"

#include "io/common/errors.h"
#include "io/gguf/gguf.h"
#include "io/numpy/npy.h"
#include "io/pytorch/checkpoint.h"

namespace kiln::detail::io {
namespace {

using std::string_view_literals::operator""sv;

struct ForeignFormat {
  std::string_view magic;
  std::string_view description;
  /// The last position at which the magic may start.
  std::size_t latest = 0;
};

constexpr std::string_view git_lfs_pointer = "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
constexpr std::string_view annex_pointer = "a git-annex pointer, not the file itself; fetch that with `git annex get`";
constexpr std::string_view web_page = "an HTML page, such as a failed download leaves";
constexpr std::string_view plain_pickle =
    "a plain Python pickle; save the tensors with torch.save, NumPy or safetensors";
constexpr std::string_view utf16_text = "text in UTF-16; an index of shards must be saved as UTF-8";
constexpr std::string_view before_gguf = "a GGML file from before GGUF; convert it with llama.cpp";

constexpr ForeignFormat foreign_formats[] = {
    {"version https://git-lfs", git_lfs_pointer},
    {"/annex/objects/", annex_pointer, 64},
    {"<!DOCTYPE html", web_page, 64},
    {"<!doctype html", web_page, 64},
    {"<!DOCTYPE HTML", web_page, 64},
    {"<html", web_page, 64},
    {"<HTML", web_page, 64},
    {"<?xml", "an XML document, such as a failed download leaves"},
    {"\x80\x02", plain_pickle},
    {"\x80\x03", plain_pickle},
    {"\x80\x04", plain_pickle},
    {"\x80\x05", plain_pickle},
    {"lmgg", before_gguf},
    {"fmgg", before_gguf},
    {"tjgg", before_gguf},
    {"\x89HDF", "an HDF5 file, which Kiln does not read"},
    {"TFL3", "a TensorFlow Lite model, which Kiln does not read", 4},
    {"MATLAB", "a MATLAB file, which Kiln does not read"},
    {"PAR1", "a Parquet file, which Kiln does not read"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"\x1f\x8b", "compressed with gzip; decompress it first"},
    {"BZh", "compressed with bzip2; decompress it first"},
    {"\xfd\x37zXZ", "compressed with xz; decompress it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it first"},
    {"\xff\xfe", utf16_text},
    {"\xfe\xff", utf16_text},
    {"7z\xbc\xaf", "a 7-Zip archive; unpack it first"},
    {"ustar", "a tar archive; unpack it first", 257},
    {"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv, "a file that starts with zeros, such as an unfinished download leaves"},
};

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
  for (const ForeignFormat& format : foreign_formats) {
    if (start.find(format.magic) <= format.latest) fail_load(source.path(), "this is {}", format.description);
  }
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
