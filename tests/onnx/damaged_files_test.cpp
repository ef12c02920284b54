// Files that are damaged, are something else, or ask for too much.
#include "onnx/model_files.h"

namespace kiln::onnx_test {
namespace {

using OnnxDamage = ModelFiles;

std::string repeated_text(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

/// A model whose graph calls F`depth`. Each function calls the one before it twice, and F0 is `innermost`.
ModelWriter doubling_model(int depth, const GraphWriter& innermost, const std::vector<Attribute>& attributes = {},
                           const std::string& name_of_call = {}) {
  const auto type = [](int level) { return "local.F" + std::to_string(level); };
  ModelWriter model(GraphWriter().input("x").node(type(depth), {"x"}, {"y"}, attributes, name_of_call).output("y"));
  const std::vector<Attribute> passed = {Attribute::reference("list", "list")};
  model.function("F0", innermost);
  for (int level = 1; level <= depth; ++level) {
    const std::string inner = type(level - 1);
    model.function(
        "F" + std::to_string(level),
        GraphWriter().input("a").node(inner, {"a"}, {"h"}, passed).node(inner, {"h"}, {"b"}, passed).output("b"));
  }
  return model;
}

TEST_F(OnnxDamage, OtherFormatsAreNamed) {
  EXPECT_THAT(refusal(file_of("")), HasSubstr("the file is empty"));
  EXPECT_THAT(refusal(file_of("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")),
              HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal(file_of(raw(20) + "ORTM" + std::string(30, '\0'))), HasSubstr(".ort format"));
  EXPECT_THAT(refusal(file_of("<!DOCTYPE html><html>")), HasSubstr("an HTML page"));
  EXPECT_THAT(refusal(file_of("Entry not found")), HasSubstr("not an ONNX model: it starts with \"Entry not found\""));
  // The length of this header starts with the byte that a model starts with.
  EXPECT_THAT(refusal(file_of(safetensors_bytes("{}      "))), HasSubstr("a file of tensors"));
  EXPECT_THAT(refusal(folder), HasSubstr("a folder"));
  EXPECT_THAT(refusal(path("absent")), HasSubstr("No such file"));
}

TEST_F(OnnxDamage, EveryTruncationIsCutOff) {
  const auto graph = GraphWriter().input("x").initializer("w", ones({40})).node("Add", {"x", "w"}, {"y"}).output("y");
  const std::string bytes = ModelWriter(graph).proto.bytes;
  for (std::size_t size = 1; size < bytes.size(); ++size)
    EXPECT_THAT(refusal(file_of(bytes.substr(0, size))), HasSubstr("cut off")) << size;
}

TEST_F(OnnxDamage, BrokenFields) {
  const auto with_node = [&](const std::string& bytes) { return refusal(GraphWriter().field(1, {bytes})); };
  EXPECT_THAT(with_node("\x0a\x05x"), HasSubstr("damaged at byte 13: a field is longer than its message"));
  EXPECT_THAT(with_node("\x08\x01"), HasSubstr("the wrong wire type"));
  EXPECT_THAT(with_node("\x0f"), HasSubstr("no valid wire type"));
  EXPECT_THAT(with_node(raw(0)), HasSubstr("no valid number"));
  EXPECT_THAT(with_node(std::string(12, '\xff')), HasSubstr("a number has no end"));
  EXPECT_THAT(with_node(""), HasSubstr("has no operator"));
}

TEST_F(OnnxDamage, TensorsMustMatchTheirShapes) {
  const auto with = [&](const Proto& tensor) { return refusal(holding(tensor)); };
  EXPECT_THAT(with(tensor_header("w", 1, {2}).text(9, "abcd")), HasSubstr("it has 4 bytes, and its shape takes 8"));
  EXPECT_THAT(with(tensor_header("w", 1, {2}).number(4, 1)), HasSubstr("fewer elements"));
  EXPECT_THAT(with(tensor_header("w", 7, {1}).integer(7, 1).integer(7, 2)), HasSubstr("more elements"));
  EXPECT_THAT(with(tensor_header("w", 1, {1}).text(4, "abcde")), HasSubstr("ends within one"));
  EXPECT_THAT(with(tensor_header("w", 1, {1 << 20, 1 << 20})), HasSubstr("fewer elements"));
  EXPECT_THAT(with(tensor_header("w", 1, {1LL << 40, 1LL << 40})), HasSubstr("overflows"));
  EXPECT_THAT(with(tensor_header("w", 1, {-1})), HasSubstr("negative"));
  EXPECT_THAT(with(tensor_header("w", 1, {}).number(4, 1).message(3, {})), HasSubstr("a segment"));
}

TEST_F(OnnxDamage, SparseTensors) {
  const auto with = [&](const std::vector<std::int64_t>& indices, const Shape& of_indices, const Shape& shape) {
    Proto sparse = Proto()
                       .message(1, tensor_proto("w", ones({1})))
                       .message(2, tensor_proto("", to_tensor(indices).reshape(of_indices)));
    for (const std::int64_t size : shape) sparse.integer(3, size);
    return refusal(GraphWriter().field(15, sparse).output("w"));
  };
  EXPECT_THAT(with({6}, {1}, {2, 3}), HasSubstr("sparse index 6 is outside its shape [2, 3]"));
  EXPECT_THAT(with({0, 3}, {1, 2}, {2, 3}), HasSubstr("sparse index 3"));
  EXPECT_THAT(with({-1}, {1}, {2, 3}), HasSubstr("sparse index -1"));
  EXPECT_THAT(with({0, 1}, {2}, {2, 3}), HasSubstr("do not fit each other"));
  EXPECT_THAT(with({0}, {1}, {1 << 20, 1 << 20}), HasSubstr("over 256 times those of its values"));
}

TEST_F(OnnxDamage, GraphsThatAreNotValid) {
  EXPECT_THAT(refusal(GraphWriter().node("Add", {"b", "b"}, {"a"}).node("Add", {"a", "a"}, {"b"})), HasSubstr("cycle"));
  const auto branch = GraphWriter().node("Identity", {"y"}, {"r"}).output("r");
  EXPECT_THAT(refusal(GraphWriter().input("x").node("If", {"x"}, {"y"}, {{"then_branch", branch}})),
              HasSubstr("cycle"));
  EXPECT_THAT(refusal(GraphWriter().output("a\x1b[2J\xff")), HasSubstr("nothing defines the value \"a\\x1b[2J\\xff\""));
  EXPECT_THAT(refusal(GraphWriter().input("x").node("Identity", {"x"}, {"x"})), HasSubstr("defined twice"));
  EXPECT_THAT(refusal(GraphWriter().node("Constant", {}, {"c"})), HasSubstr("must have one attribute"));
  EXPECT_THAT(refusal(GraphWriter().node("Identity", {}, {"c"}, {Attribute::reference("a", "b")})),
              HasSubstr("outside any function"));
  EXPECT_THAT(refusal(GraphWriter().node("Identity", {}, {"c"}, std::vector<Attribute>(65, {"a", 1}))),
              HasSubstr("more than 64 attributes"));
}

TEST_F(OnnxDamage, NestingIsBounded) {
  GraphWriter graph;
  Proto type = tensor_type(1);
  for (int depth = 0; depth < 40; ++depth) {
    graph = GraphWriter().node("If", {}, {}, {{"then_branch", graph}});
    type = optional_type(type);
  }
  EXPECT_THAT(refusal(graph), HasSubstr("graphs are nested more than 32 deep"));
  EXPECT_THAT(refusal(GraphWriter().input("x", type)), HasSubstr("types are nested more than 32 deep"));
  const auto call = GraphWriter().node("local.F", {}, {});
  EXPECT_THAT(refusal(ModelWriter(call).function("F", call)), HasSubstr("a function calls itself"));
}

TEST_F(OnnxDamage, MemoryIsBoundedByTheFile) {
  const auto too_large = HasSubstr("MiB of memory, which is the limit for a file of its size");
  EXPECT_THAT(refusal(file_of(Proto().integer(1, 10).text(7, repeated_text({'\x0a', '\0'}, 1 << 20)).bytes)),
              too_large);

  const auto body = [](const std::vector<Attribute>& attributes) {
    return GraphWriter().input("a").node("Transpose", {"a"}, {"b"}, attributes).output("b");
  };
  const std::vector<std::int64_t> list(100'000);
  EXPECT_THAT(refusal(doubling_model(30, body({}))), too_large);
  EXPECT_THAT(refusal(doubling_model(10, body({{"perm", list}}))), too_large);
  EXPECT_THAT(refusal(doubling_model(10, body({Attribute::reference("perm", "list")}), {{"list", list}})), too_large);
  EXPECT_THAT(refusal(doubling_model(10, body({}), {}, std::string(100'000, 'n'))), too_large);
  EXPECT_EQ(inspect_onnx(written(doubling_model(10, body({})))).operators.at(0).count, 1024);
}

TEST_F(OnnxDamage, AllThatIsUnsupportedIsNamedAtOnce) {
  const auto graph = GraphWriter()
                         .input("x", sequence_type(sequence_type(tensor_type(1))))
                         .input("new", tensor_type(77))
                         .field(5, tensor_header("w", 1, std::vector<std::int64_t>(9, 1)))
                         .node("Constant", {}, {"s"}, {{"value_string", "a"}})
                         .node("Zap\n", {}, {}, {{"body", GraphWriter().node("mine.Inner", {}, {})}})
                         .node("Zap\n", {}, {})
                         .node("kiln.Gelu", {}, {});
  EXPECT_THAT(refusal(graph),
              testing::EndsWith("does not support: Zap\\x0a, a tensor of more than 8 axes, kiln.Gelu, "
                                "mine.Inner, seq(seq(tensor(float))), tensor(string), tensor(type 77)"));

  GraphWriter many = GraphWriter().node(std::string(100'000, 'A'), {}, {});
  for (int i = 1; i < 1000; ++i) many.node("Op" + std::to_string(i), {}, {});
  EXPECT_THAT(refusal(many), testing::AllOf(testing::EndsWith("and 700 more"), testing::SizeIs(testing::Lt(4000))));
}

}  // namespace
}  // namespace kiln::onnx_test
