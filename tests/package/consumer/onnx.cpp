// A program that links kiln::onnx, and no LAPACK.
#include <kiln/kiln.h>
#include <kiln/onnx.h>

#include <cstdio>
#include <fstream>
#include <string>

namespace {

/// A field of a protobuf message, for contents of under 128 bytes.
std::string field(int number, const std::string& contents) {
  return std::string{static_cast<char>(number * 8 + 2), static_cast<char>(contents.size())} + contents;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  using namespace kiln;
  const std::string node = field(1, "x") + field(2, "y") + field(4, "Neg");
  const std::string graph = field(1, node) + field(11, field(1, "x")) + field(12, field(1, "y"));
  const std::string path = std::string(argv[0]) + ".onnx";
  std::ofstream(path, std::ios::binary) << "\x08\x0a" << field(7, graph) << field(8, "\x10\x15");  // IR 10, opset 21
  const OnnxModel model(path);
  std::remove(path.c_str());
  assert_tensor(model({{"x", ones({3})}}).at("y").as<1>()).equals(-ones({3}));
}
