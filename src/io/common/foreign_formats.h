// The formats that Kiln does not read, but can name when it is given one.
#pragma once

#include <cstddef>
#include <string_view>

namespace kiln::detail::io {

struct ForeignFormat {
  std::string_view magic;
  std::string_view description;
  /// The last position at which the magic may start.
  std::size_t latest = 0;
};

inline constexpr std::string_view git_lfs_pointer =
    "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`";
inline constexpr std::string_view annex_pointer =
    "a git-annex pointer, not the file itself; fetch that with `git annex get`";
inline constexpr std::string_view web_page = "an HTML page, such as a failed download leaves";
inline constexpr std::string_view plain_pickle =
    "a plain Python pickle; save the tensors with torch.save, NumPy or safetensors";
inline constexpr std::string_view utf16_text = "text in UTF-16; an index of shards must be saved as UTF-8";
inline constexpr std::string_view before_gguf = "a GGML file from before GGUF; convert it with llama.cpp";

inline constexpr ForeignFormat foreign_formats[] = {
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
    {"ORTM", "a model in ONNX Runtime's own .ort format, which Kiln does not read; use the .onnx file", 4},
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
    {{"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 16}, "a file that starts with zeros, such as an unfinished download leaves"},
};

/// What a file that starts so is, to follow "this is". It is empty if that is not known.
constexpr std::string_view foreign_format(std::string_view start) {
  for (const ForeignFormat& format : foreign_formats) {
    if (start.find(format.magic) <= format.latest) return format.description;
  }
  return {};
}

/// The same, but only for a pointer to a file that has not been fetched.
constexpr std::string_view pointer_format(std::string_view start) {
  const std::string_view format = foreign_format(start);
  return format == git_lfs_pointer || format == annex_pointer ? format : std::string_view();
}

}  // namespace kiln::detail::io
