#include <nlohmann/json.hpp>

#include <regex>

#include "command_test.h"
#include "kiln/print.h"
#include "kiln/threads.h"
#include "onnx/model_writer.h"

namespace kiln::command {
namespace {

using onnx_test::GraphWriter;
using onnx_test::ModelWriter;

/// "m.onnx" gives y = x @ w + b and h = x @ w, where b is an input that has a default.
void write_affine_model() {
  const auto graph = GraphWriter()
                         .input("x", DType::f32, {"batch", 2})
                         .input("b", DType::f32, {1})
                         .initializer("w", to_tensor(std::vector<float>{1, 2}).reshape({2, 1}))
                         .initializer("b", full({1}, 10.0))
                         .node("MatMul", {"x", "w"}, {"h"}, {}, "product")
                         .node("Add", {"h", "b"}, {"y"})
                         .output("y", DType::f32, {"batch", 1})
                         .output("h");
  ModelWriter(graph).metadata("author", "me").write("m.onnx");
}

/// With each time as T, each share as S, and one space between columns.
std::string without_times(const std::string& text) {
  const std::string plain = std::regex_replace(text, std::regex("[0-9]+\\.[0-9]{3} ms"), "T");
  return std::regex_replace(std::regex_replace(plain, std::regex("[0-9.]+%"), "S"), std::regex(" +"), " ");
}

std::vector<double> values_in(const std::string& path, const std::string& name) {
  return load(path).at(name).to_vector<double>();
}

TEST_F(Command, RunWritesTheOutputsInTheirOrder) {
  write_affine_model();
  save("in.npz", {{"x", ones({2, 2}, {.dtype = DType::f64})}, {"label", ones({1})}});
  for (const char* output : {"out.npz", "out.safetensors", "out.gguf"}) {
    EXPECT_EQ(kiln({"run", "m.onnx", "--input", "in.npz", "--output", output, "--device", "cpu"}),
              (Outcome{0, "", "kiln: left out, which the model does not take: label\n"}));
    EXPECT_EQ(load(output).names(), (std::vector<std::string>{"y", "h"}));
    EXPECT_EQ(values_in(output, "y"), (std::vector<double>{13, 13}));
  }
}

TEST_F(Command, RunTakesArraysWithoutNames) {
  write_affine_model();
  save_npy("x.npy", ones({1, 2}));
  save_npy("b=1.npy", ones({1}));
  EXPECT_EQ(kiln({"run", "-i", "x.npy", "m.onnx"}),
            (Outcome{0,
                     "name  shape   dtype  size  min  max  mean  NaN  inf  histogram\n"
                     "y     [1, 1]  f32     4 B   13   13    13    0    0  █·········\n"
                     "h     [1, 1]  f32     4 B    3    3     3    0    0  █·········\n",
                     ""}));
  EXPECT_EQ(kiln({"run", "m.onnx", "-i", "b=b=1.npy", "-i", "x=x.npy", "-o", "out.npz"}), (Outcome{0, "", ""}));
  EXPECT_EQ(values_in("out.npz", "y"), std::vector<double>{4});
  expect_failure({"run", "m.onnx", "-i", "x.npy", "-i", "b=1.npy"}, 1, "\"x\" is given twice");
  expect_failure({"run", "m.onnx", "-i", "x=out.npz"}, 1, "holds 2 tensors, and NAME=FILE takes a file of one");
}

TEST_F(Command, RunNumbersTheTensorsOfASequence) {
  const onnx_test::Proto type = onnx_test::sequence_type(onnx_test::tensor_type(1));
  ModelWriter(GraphWriter().input("s", type).node("Identity", {"s"}, {"t"}).output("t", type)).write("m.onnx");
  save("in.npz", {{"s.1", zeros({2})}, {"s.0", ones({1})}});
  EXPECT_EQ(kiln({"run", "m.onnx", "-i", "in.npz", "-o", "out.npz"}), (Outcome{0, "", ""}));
  EXPECT_EQ(load("out.npz").names(), (std::vector<std::string>{"t.0", "t.1"}));
  EXPECT_EQ(values_in("out.npz", "t.1"), (std::vector<double>{0, 0}));
  EXPECT_EQ(kiln({"run", "m.onnx"}).err,
            "kiln: s is an empty sequence, since no tensor is named s.0\nkiln: the output t holds no tensor\n");
}

TEST_F(Command, RunTimesAndTraces) {
  write_affine_model();
  save_npy("x.npy", ones({3, 2}));
  const int threads = thread_count();
  const Outcome timed =
      kiln({"run", "m.onnx", "-i", "x.npy", "-o", "y.npz", "--time", "--runs", "2", "--threads", "3"});
  set_thread_count(threads);
  EXPECT_EQ(without_times(timed.out),
            "load T\nfirst run T\nmedian T of 2 more runs on 3 threads\nfastest T\nslowest T\n");

  const std::string trace =
      without_times(kiln({"run", "m.onnx", "-i", "x.npy", "-o", "y.npz", "--trace", "--no-optimize"}).out);
  EXPECT_TRUE(trace.starts_with("node operator outputs time\nproduct MatMul f32 [3, 1] T\ny Add f32 [3, 1] T\n\n"
                                "operator calls time share\n") &&
              trace.find("\nAdd 1 T S\n") != std::string::npos && trace.ends_with("\nall 2 T S\n"))
      << trace;
}

TEST_F(Command, RunNamesWhatIsWrong) {
  write_affine_model();
  save_npy("x.npy", ones({1, 3}));
  expect_failure({"run", "m.onnx"}, 1, "the input \"x\" is missing, and must be f32 [batch, 2]");
  expect_failure({"run", "m.onnx", "-i", "x.npy"}, 1, "is f32 [1, 3], and must be f32 [batch, 2]");
  expect_failure({"run", "m.onnx", "-o", "y.txt"}, 1, "the name must end in");
  expect_failure({"run", "m.onnx", "-o", "y.npy"}, 1, "the model has 2 outputs");
  expect_failure({"run", "x.npy"}, 1, "not an ONNX model");
  expect_failure({"run", "m.onnx", "--device", "abacus"}, 2, "--device");
  expect_failure({"run", "m.onnx", "--runs", "3"}, 2, "--time");
}

TEST_F(Command, NoCommandOverwritesAModelOrAnInput) {
  save("in.npz", {{"x", ones({1})}});
  save("data.safetensors", {{"w", ones({1})}});
  using onnx_test::Proto;
  const Proto weight = onnx_test::tensor_header("w", 2, {4})
                           .integer(14, 1)
                           .message(13, Proto().text(1, "location").text(2, "data.safetensors"));
  ModelWriter(GraphWriter().input("x").field(5, weight).output("w")).write("m.onnx");
  std::filesystem::create_symlink("m.onnx", "link.npz");
  expect_failure({"run", "m.onnx", "-i", "in.npz", "-o", "./in.npz"}, 1, "./in.npz is an input");
  expect_failure({"run", "m.onnx", "-i", ".", "-o", "in.npz"}, 1, "in.npz is in the folder of an input");
  expect_failure({"run", "m.onnx", "-i", "in.npz", "-o", "link.npz"}, 1, "link.npz is the model;");
  expect_failure({"run", "m.onnx", "-i", "in.npz", "-o", "data.safetensors"}, 1, "the model's external data");
  expect_failure({"convert", "m.onnx", "link.npz"}, 1, "link.npz is the model;");
  expect_failure({"convert", "m.onnx", "data.safetensors"}, 1, "the model's external data");
}

TEST_F(Command, InspectShowsAModel) {
  const auto graph = GraphWriter()
                         .input("x", DType::f32, {"n", 2, -1})
                         .initializer("w", ones({2}))
                         .node("Add", {"x", "w"}, {"h"})
                         .node("mine.Odd\x1b", {"h"}, {"y"})
                         .output("y", onnx_test::optional_type(onnx_test::tensor_type(7)));
  ModelWriter(graph).write("blob");
  EXPECT_EQ(kiln({"inspect", "blob"}), (Outcome{0, R"(onnx: 1 tensor, 2 elements, 8 B

IR version  10
opset       ai.onnx 21

input  type
x      f32 [n, 2, ?]

output  type
y       i64   optional

operator      nodes
Add               1
mine.Odd\x1b      1  unsupported

Kiln cannot run this model, since it does not support:
  mine.Odd\x1b

name  shape  dtype  size
w     [2]    f32     8 B
)",
                                                ""}));
  const auto json = nlohmann::json::parse(kiln({"inspect", "--json", "blob"}).out);
  EXPECT_EQ(json["format"], "onnx");
  EXPECT_EQ(json["model"], nlohmann::json::parse(R"json({
    "ir_version": 10, "producer": "", "opsets": {"ai.onnx": 21}, "data_files": [], "unsupported": ["mine.Odd\\x1b"],
    "inputs": [{"name": "x", "dtype": "f32", "shape": ["n", 2, null], "stored_type": "tensor(float)",
                "sequence": false, "optional": false}],
    "outputs": [{"name": "y", "dtype": "i64", "shape": null, "stored_type": "optional(tensor(int64))",
                 "sequence": false, "optional": true}],
    "operators": [{"type": "Add", "count": 1, "supported": true},
                  {"type": "mine.Odd\u001b", "count": 1, "supported": false}]})json"));
  std::filesystem::resize_file("blob", 20);
  expect_failure({"inspect", "blob"}, 1, "the file is cut off");
}

TEST_F(Command, TheWeightsOfAModelAreAFileOfTensors) {
  write_affine_model();
  EXPECT_EQ(kiln({"convert", "m.onnx", "w.safetensors", "--dtype", "f16"}), (Outcome{0, "", ""}));
  EXPECT_EQ(load("w.safetensors").info("w").dtype, DType::f16);
  EXPECT_EQ(to_string(load("w.safetensors").metadata().at("author")), "me");
  EXPECT_EQ(kiln({"diff", "m.onnx", "w.safetensors", "--ignore-dtype"}), (Outcome{0, "", ""}));
  EXPECT_EQ(kiln({"diff", "w.safetensors", "m.onnx"}).status, 1);
  EXPECT_EQ(kiln({"show", "m.onnx", "b"}).out, to_string(full({1}, 10.0)) + '\n');
}

}  // namespace
}  // namespace kiln::command
