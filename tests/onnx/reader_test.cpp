// What the reader makes of valid files. tests/onnx/test_files.py has those that the onnx package writes.
#include <gmock/gmock.h>
#include <kiln/onnx.h>

#include "onnx/model_files.h"

namespace kiln::onnx_test {
namespace {

using testing::ElementsAre;

using OnnxReader = ModelFiles;

TEST_F(OnnxReader, TypedFieldsMayBeUnpackedOrInPieces) {
  Proto floats = tensor_header("w", 1, {4}).number(4, 1).text(4, raw(2.0F, 3.0F)).number(4, 4);
  EXPECT_THAT(values_of(stored(floats)), ElementsAre(1, 2, 3, 4));
  Proto integers = Proto().integer(5, -1).text(5, "\x02\x03").text(1, "\x03").integer(2, 5).text(8, "w");
  EXPECT_THAT(values_of(stored(integers)), ElementsAre(-1, 2, 3));
  EXPECT_THAT(values_of(stored(tensor_header("w", 9, {2}).integer(5, 256).integer(5, 0))), ElementsAre(1, 0));
  EXPECT_THAT(values_of(stored(tensor_header("w", 9, {2}).text(9, raw('\7', '\0')))), ElementsAre(1, 0));
}

TEST_F(OnnxReader, UnknownFieldsArePassedOver) {
  const auto with_unknown = [](Proto message) {
    message.integer(264, -1).number(901, 1).text(100'000, std::string(70'000, '\xff'));
    protozero::pbf_writer(message.bytes).add_double(902, 1);
    return message;
  };
  ModelWriter model(GraphWriter().field(5, with_unknown(tensor_proto("w", ones({2})))).field(99, {}).output("w"));
  model.proto = with_unknown(model.proto);
  EXPECT_THAT(values_of(OnnxModel(written(model))({}).at("w")), ElementsAre(1, 1));
}

TEST_F(OnnxReader, WeightsTakeTheirOwnSizeAndDoNotNeedTheFile) {
  constexpr std::int64_t count = 1 << 20;
  const std::string elements = raw_bytes(full({count}, 0.5));
  const std::string file = written(GraphWriter()
                                       .field(5, tensor_header("a", 1, {count}).text(9, elements))
                                       .field(5, tensor_header("b", 1, {count}).text(4, elements))
                                       .output("a")
                                       .output("b"));
  const std::int64_t before = memory_stats().live_bytes;
  reset_peak_memory();
  const OnnxFile description = inspect_onnx(file);
  EXPECT_EQ(memory_stats().peak_bytes, before);
  const OnnxModel model(file);
  EXPECT_LT(memory_stats().peak_bytes - before, 8 * count + 4096);

  std::filesystem::resize_file(file, 10);
  for (const auto& [name, x] : model({})) EXPECT_EQ(sum(x).item<double>(), 0.5 * count) << name;
  EXPECT_THAT(failure([&] { return description.weights.at("a"); }), HasSubstr("the file was changed"));
}

TEST_F(OnnxReader, NodesMayComeInAnyOrder) {
  const OnnxModel model(written(GraphWriter()
                                    .node("Add", {"h", "c"}, {"y"})
                                    .node("Add", {"x", "x"}, {"h"})
                                    .node("Constant", {}, {"c"}, {{"value_float", 0.5}})
                                    .input("x", DType::f32)
                                    .output("y")));
  EXPECT_THAT(values_of(model({{"x", ones({1})}}).at("y")), ElementsAre(2.5));
}

TEST_F(OnnxReader, TheDeclaredTypeChoosesAmongTheFieldsOfAnAttribute) {
  const auto constant = [&](const Proto& attribute) {
    return values_of(
        OnnxModel(written(GraphWriter().node("Constant", {}, {"y"}, {Attribute(attribute)}).output("y")))({}).at("y"));
  };
  EXPECT_THAT(constant(Proto().text(1, "value_float").number(2, 3).integer(3, 0).text(4, "").integer(20, 1)),
              ElementsAre(3));
  EXPECT_THAT(constant(Proto().text(1, "value_int").integer(20, 2)), ElementsAre(0));
  EXPECT_THAT(constant(Proto().text(1, "value_ints").integer(8, 4).integer(8, 5)), ElementsAre(4, 5));
}

TEST_F(OnnxReader, AFunctionTakesAttributesOrItsDefaults) {
  const auto body = GraphWriter()
                        .input("a")
                        .node("Constant", {}, {"c"}, {Attribute::reference("value_float", "step")})
                        .node("Add", {"a", "c"}, {"b"})
                        .output("b");
  const auto graph = GraphWriter()
                         .input("x", DType::f32)
                         .node("local.Step", {"x"}, {"h"})
                         .node("local.Step", {"h"}, {"y"}, {{"step", 10.0}})
                         .output("y");
  const OnnxModel model(written(ModelWriter(graph).function("Step", body, {{"step", 2.0}})));
  EXPECT_THAT(values_of(model({{"x", ones({1})}}).at("y")), ElementsAre(13));
}

TEST_F(OnnxReader, AGraphThatIsPassedToAFunctionUsesTheCallersNames) {
  const auto body = GraphWriter()
                        .input("go")
                        .constant("x", full({1}, 7.0))
                        .node("If", {"go"}, {"r"},
                              {Attribute::reference("then_branch", "g"), Attribute::reference("else_branch", "g")})
                        .output("r");
  const auto branch = GraphWriter().node("Add", {"x", "x"}, {"twice"}).output("twice");
  const auto graph = GraphWriter()
                         .input("x", DType::f32)
                         .constant("yes", scalar(true))
                         .node("local.Choose", {"yes"}, {"y"}, {{"g", branch}})
                         .output("y");
  const OnnxModel model(written(ModelWriter(graph).function("Choose", body)));
  EXPECT_THAT(values_of(model({{"x", ones({1})}}).at("y")), ElementsAre(2));
}

TEST_F(OnnxReader, TheCallsOfAFunctionShareItsTensors) {
  constexpr std::int64_t count = 1 << 18;
  const auto body = GraphWriter().input("a").constant("c", ones({count})).node("Add", {"a", "c"}, {"b"}).output("b");
  GraphWriter graph = GraphWriter().input("v0", DType::f32);
  for (int i = 0; i < 50; ++i) graph.node("local.Step", {"v" + std::to_string(i)}, {"v" + std::to_string(i + 1)});
  const std::string file = written(ModelWriter(graph.output("v50")).function("Step", body));
  const std::int64_t before = memory_stats().live_bytes;
  const OnnxModel model(file);
  EXPECT_LT(memory_stats().live_bytes - before, 2 * 4 * count);
  EXPECT_EQ(mean(model({{"v0", zeros({1})}}).at("v50")).item<double>(), 50);
  EXPECT_EQ(inspect_onnx(file).weights.names().size(), 1U);
}

TEST_F(OnnxReader, InspectsAModelThatItCannotRun) {
  const auto branch = [](double value) {
    return GraphWriter().initializer("w", full({2}, value)).node("Add", {"w", "x"}, {"r"}).output("r");
  };
  const auto graph = GraphWriter()
                         .input("x", DType::f32, {"batch", 2, -1})
                         .input("words", tensor_type(8))
                         .input("w#2", DType::f32)
                         .initializer("w#2", zeros({1}))
                         .field(5, tensor_header("labels", 8, {1}).text(6, "cat"))
                         .constant("table", ones({2, 3}))
                         .constant("exponent", scalar(2.0))
                         .node("Constant", {}, {"axes"}, {{"value_ints", {0, 1}}})
                         .node("mine.Either", {"x"}, {"h"}, {{"first", branch(1)}, {"second", branch(2)}})
                         .node("Add", {"h", "h"}, {"y"}, {{"carry", 1}})
                         .output("y", sequence_type(tensor_type(7)));
  ModelWriter model = ModelWriter(graph, 99).opset("mine", 3).metadata("author", "me");
  model.proto.text(2, "writer").text(3, "1.0");
  const OnnxFile file = inspect_onnx(written(model));

  EXPECT_EQ(file.producer, "writer 1.0");
  EXPECT_EQ(file.ir_version, 10);
  EXPECT_THAT(file.opsets, ElementsAre(testing::Pair("ai.onnx", 99), testing::Pair("mine", 3)));
  EXPECT_EQ(to_string(file.metadata.at("author")), "me");
  std::vector<std::string> lines;
  for (const auto& values : {file.inputs, file.outputs}) {
    for (const OnnxValueInfo& value : values) lines.push_back(to_string(value) + (value.is_optional ? "?" : ""));
  }
  for (const OnnxOperatorInfo& used : file.operators)
    lines.push_back(used.type + " " + std::to_string(used.count) + (used.is_supported ? "" : "!"));
  EXPECT_THAT(lines, ElementsAre("f32 [batch, 2, ?]", "tensor(string)", "f32?", "sequence of i64", "Add 3!",
                                 "Constant 3", "mine.Either 1!"));
  EXPECT_THAT(file.unsupported,
              ElementsAre("Add with the attribute \"carry\"", "mine.Either", StartsWith("opset 99"), "tensor(string)"));

  EXPECT_EQ(file.weights.format(), FileFormat::onnx);
  EXPECT_THAT(file.weights.names(), ElementsAre("w#2", "labels", "table", "w", "w#3"));
  EXPECT_THAT(values_of(file.weights.at("w#3")), ElementsAre(2, 2));
  EXPECT_EQ(file.weights.info("table").stored_bytes, 24);
  EXPECT_FALSE(file.weights.info("labels").numeric);
  EXPECT_THAT(failure([&] { return file.weights.at("labels"); }), HasSubstr("does not support tensor(string)"));
}

TEST_F(OnnxReader, LoadSaysWhatOpensAModel) {
  EXPECT_THAT(failure([&] { return load(written(GraphWriter())); }), HasSubstr("`inspect_onnx` gives its weights"));
}

}  // namespace
}  // namespace kiln::onnx_test
