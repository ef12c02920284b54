// Reading a JPEG or PNG, and preparing it for a classifier.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <string>

namespace images {

/// The picture as a viewer shows it, upright and over white: u8 of shape [3, height, width]. The format is known by the
/// content. Throws `kiln::FileError` for a damaged file, or one of more than 2^28 pixels.
kiln::Tensor<3, kiln::Int> read_image(const std::string& path);

/// Scales the shorter side to `scaled`, as Pillow's bicubic filter does, and takes the middle `side` x `side`. Throws
/// `kiln::ValueError` if one side is over 200 times the other.
kiln::Tensor<3, kiln::Int> middle_square(const kiln::Tensor<3, kiln::Int>& image, std::int64_t scaled,
                                         std::int64_t side);

}  // namespace images
