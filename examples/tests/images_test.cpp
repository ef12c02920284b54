#include <kiln/kiln.h>
#include <png.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "images/image.h"
#include "models/config.h"
#include "tests/scratch_folder.h"

namespace images {
namespace {

using namespace kiln;
using namespace std::string_literals;

class Images : public ScratchFolder {
 protected:
  // A PNG of two pixels side by side.
  std::string png_file(png_uint_32 format, const void* pixels, const void* palette = nullptr) const {
    png_image png = {};
    png.version = PNG_IMAGE_VERSION;
    png.width = 2;
    png.height = 1;
    png.format = format;
    png.colormap_entries = 2;
    EXPECT_EQ(png_image_write_to_file(&png, path("image").c_str(), 0, pixels, 0, palette), 1);
    return path("image");
  }
  std::vector<int> rgb_of_png(png_uint_32 format, const void* pixels, const void* palette = nullptr) const {
    return read_image(png_file(format, pixels, palette)).movedim(0, 2).to_vector<int>();
  }

  // 32 wide and 16 high, and black but for the top left corner.
  static std::string jpeg_bytes(bool progressive = false) {
    jpeg_error_mgr errors = {};
    jpeg_compress_struct jpeg = {};
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    std::string bytes(4096, '\0');
    auto* start = reinterpret_cast<unsigned char*>(bytes.data());
    unsigned long size = bytes.size();
    jpeg_mem_dest(&jpeg, &start, &size);
    jpeg.image_width = 32;
    jpeg.image_height = 16;
    jpeg.input_components = 1;
    jpeg.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&jpeg);
    if (progressive) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (int y = 0; y < 16; ++y) {
      JSAMPLE grey[32] = {};
      if (y < 8) std::fill_n(grey, 8, 255);
      JSAMPROW row = grey;
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return bytes.substr(0, size);
  }
};

TEST_F(Images, PngsBecomeColourOverWhite) {
  using Values = std::vector<int>;
  EXPECT_EQ(rgb_of_png(PNG_FORMAT_RGB, "\1\2\3\4\5\6"), (Values{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(rgb_of_png(PNG_FORMAT_GRAY, "\7\100"), (Values{7, 7, 7, 64, 64, 64}));
  EXPECT_EQ(rgb_of_png(PNG_FORMAT_RGBA, "\1\2\3\0\0\0\377\63"), (Values{255, 255, 255, 204, 204, 255}));
  EXPECT_EQ(rgb_of_png(PNG_FORMAT_RGB_COLORMAP, "\1\0", "\1\2\3\4\5\6"), (Values{4, 5, 6, 1, 2, 3}));
  const std::uint16_t deep[] = {0, 65535};
  EXPECT_EQ(rgb_of_png(PNG_FORMAT_LINEAR_Y, deep), (Values{0, 0, 0, 255, 255, 255}));
}

TEST_F(Images, JpegsAreTurnedUpright) {
  const int white_corner[8][2] = {{0, 0}, {0, -1}, {-1, -1}, {-1, 0}, {0, 0}, {0, -1}, {-1, -1}, {-1, 0}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const std::string exif =
        "\xFF\xE1\0\42Exif\0\0MM\0*\0\0\0\10\0\1\1\22\0\3\0\0\0\1\0"s + orientation + std::string(6, '\0');
    const std::string bytes = jpeg_bytes(orientation % 2 == 0).insert(2, exif);
    const Tensor<3, Int> image = read_image(write("image", bytes));
    assert_tensor(image).has_dims({3, orientation < 5 ? 16 : 32, orientation < 5 ? 32 : 16});
    const auto [row, column] = white_corner[orientation - 1];
    EXPECT_EQ(image.slice(0, row, column).item<int>(), 255) << int{orientation};
  }
}

TEST_F(Images, StrayBytesInAJpegArePassedOver) {
  std::string bytes = jpeg_bytes();
  const Tensor<3, Int> expected = read_image(write("image", bytes));
  assert_tensor(read_image(write("image", bytes.insert(bytes.find("\xFF\xDB"), "stray")))).equals(expected);
}

TEST_F(Images, DamagedFilesAreRefused) {
  const std::string png = models::read_file(png_file(PNG_FORMAT_RGB, "abcdef"));
  const std::string jpeg = jpeg_bytes();
  std::string stray = jpeg;
  stray.insert(stray.find("\xFF\xDB"), "stray");
  for (const std::string& bytes :
       {""s, "GIF89a"s, png.substr(0, 20), png.substr(0, png.size() - 20), jpeg.substr(0, 2), jpeg.substr(0, 100),
        jpeg.substr(0, jpeg.size() - 6), stray.substr(0, stray.size() - 6)}) {
    EXPECT_THAT([&] { read_image(write("image", bytes)); }, fails_with("cannot read " + path("image"))) << bytes.size();
  }
  std::string huge = jpeg;
  huge.replace(huge.find("\xFF\xC0") + 5, 4, "\x80\0\x80\0"s);
  EXPECT_THAT([&] { read_image(write("image", huge)); }, fails_with("32768 x 32768 is more than"));
}

TEST_F(Images, TheMiddleSquareIsTaken) {
  const Tensor<3, Int> ramp = arange(9).to(DType::u8).expand({3, 4, 9});
  assert_tensor(middle_square(ramp, 4, 2)).equals(ramp.narrow(1, 1, 2).narrow(2, 4, 2));
  assert_tensor(middle_square(ramp.narrow(1, 0, 1).narrow(2, 5, 1), 8, 6)).equals(full({3, 6, 6}, 5));
  EXPECT_THAT([&] { middle_square(zeros<Int>({3, 1, 201}), 4, 2); }, fails_with<ValueError>("201 x 1"));
}

}  // namespace
}  // namespace images
