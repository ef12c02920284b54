// The IDX file format, in which MNIST and its relatives are published.
#pragma once

#include <kiln/tensor.h>

#include <filesystem>

namespace datasets {

/// Reads an IDX file of unsigned bytes, gzipped or plain, as a u8 tensor. Throws `kiln::FileError`, which names the
/// file, if it is missing, cut off, corrupt or in another format.
kiln::Tensor<kiln::dynamic, kiln::Int> read_idx(const std::filesystem::path& path);

}  // namespace datasets
