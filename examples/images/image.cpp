#include "images/image.h"

#include <fmt/core.h>
#include <libexif/exif-data.h>
#include <png.h>

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <memory>

// These need <cstdio> first.
#include <jerror.h>
#include <jpeglib.h>

#include "models/config.h"

using namespace kiln;

namespace images {
namespace {

using Pixels = Tensor<3, Int>;  // [height, width, channels]

Pixels blank_pixels(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height * width > 1 << 28) throw FileError(fmt::format("{} x {} is more than 2^28 pixels", width, height));
  return zeros<Int>({height, width, channels}, {.dtype = DType::u8, .device = Device::cpu()});
}

// The product of two fractions of 255.
Pixels multiplied(const Pixels& a, const Pixels& b) {
  return ((a.to(DType::i32) * b.to(DType::i32) + 127) / 255).to(DType::u8);
}

Pixels decode_png(const std::string& bytes) {
  png_image png = {};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&png, png_image_free);
  if (png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()) == 0) throw FileError(png.message);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // Or 16 bits would be taken for linear light.
  const Pixels rgba = blank_pixels(png.height, png.width, 4);
  if (png_image_finish_read(&png, nullptr, rgba.buffer<std::uint8_t>().data(), 0, nullptr) == 0) {
    throw FileError(png.message);
  }
  return 255 - multiplied(255 - rgba.narrow(2, 0, 3), rgba.narrow(2, 3, 1));
}

// A camera stores the rows as its sensor has them, and says in an Exif tag, from 1 to 8, how it was held.
Pixels upright(Pixels pixels, const unsigned char* jpeg, std::size_t size) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(jpeg, static_cast<unsigned>(size)), exif_data_unref);
  const ExifEntry* tag = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (tag == nullptr || tag->format != EXIF_FORMAT_SHORT || tag->size < 2) return pixels;
  const int orientation = exif_get_short(tag->data, exif_data_get_byte_order(exif.get()));
  if (orientation >= 5 && orientation <= 8) pixels = pixels.swap_dims(0, 1);
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) pixels = pixels.flip(1);
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) pixels = pixels.flip(0);
  return pixels;
}

// libjpeg can report an error only by jumping, which `run` turns into an exception.
struct JpegDecoder {
  JpegDecoder() {
    state.err = jpeg_std_error(&errors);
    state.client_data = &failure;
    errors.error_exit = [](j_common_ptr jpeg) { std::longjmp(*static_cast<std::jmp_buf*>(jpeg->client_data), 1); };
    // Viewers pass over warnings about stray bytes and the like, but these two mean that pixels are missing.
    errors.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      if (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER) jpeg->err->error_exit(jpeg);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state); }

  // `calls` must make no object that has a destructor.
  void run(const auto& calls) {
    if (setjmp(failure) == 0) return calls();
    char message[JMSG_LENGTH_MAX];
    errors.format_message(reinterpret_cast<j_common_ptr>(&state), message);
    throw FileError(message);
  }

  jpeg_decompress_struct state = {};
  jpeg_error_mgr errors = {};
  std::jmp_buf failure = {};
};

Pixels decode_jpeg(const std::string& bytes) {
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  JpegDecoder decoder;
  jpeg_decompress_struct& jpeg = decoder.state;
  decoder.run([&] {
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, data, bytes.size());
    jpeg_read_header(&jpeg, TRUE);
  });

  const bool inks = jpeg.out_color_space == JCS_CMYK;
  if (!inks) jpeg.out_color_space = JCS_RGB;
  Pixels pixels = blank_pixels(jpeg.image_height, jpeg.image_width, inks ? 4 : 3);
  decoder.run([&, rows = pixels.buffer<std::uint8_t>(), pitch = pixels.strides()[0]] {
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < jpeg.output_height) {
      JSAMPROW row = rows.data() + jpeg.output_scanline * pitch;
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
  });
  if (inks) pixels = multiplied(pixels.narrow(2, 0, 3), pixels.narrow(2, 3, 1));  // In a JPEG, 255 is no ink.
  return upright(pixels, data, bytes.size());
}

}  // namespace

Tensor<3, Int> read_image(const std::string& path) {
  const std::string bytes = models::read_file(path);
  try {
    if (bytes.starts_with("\x89PNG")) return decode_png(bytes).movedim(2, 0);
    if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes).movedim(2, 0);
    throw FileError("it is neither a JPEG nor a PNG");
  } catch (const FileError& error) {
    throw FileError(fmt::format("cannot read {}: {}", path, error.what()));
  }
}

Tensor<3, Int> middle_square(const Tensor<3, Int>& image, std::int64_t scaled, std::int64_t side) {
  const auto [height, width] = unpack<"height width", "3 height width">(image);
  const std::int64_t shorter = std::min(height, width);
  if (std::max(height, width) > 200 * shorter) {
    throw ValueError(fmt::format("the image is {} x {}: one side is over 200 times the other", width, height));
  }
  // Pillow rounds to bytes after scaling the width, and torchvision rounds the margin to even.
  Tensor<4, Int> x = image.unsqueeze(0);
  for (const int axis : {3, 2}) {
    const std::int64_t size = x.dim(axis) * scaled / shorter;
    x = interpolate(x, {.size = {axis == 2 ? size : x.dim(2), axis == 3 ? size : x.dim(3)},
                        .mode = Interpolation::bicubic,
                        .antialias = true});
    x = x.narrow(axis, std::lrint(static_cast<double>(size - side) / 2), side);
  }
  return x.squeeze(0);
}

}  // namespace images
