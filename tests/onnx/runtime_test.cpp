// What a run costs, and where its nodes run. The Python tests check the values of the operators.
#include <gtest/gtest.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>

#include <ctime>

#include "io/scratch_files.h"
#include "onnx/model_writer.h"
#include "support/engine.h"

namespace kiln::onnx_test {
namespace {

class OnnxRuntime : public test::ScratchFiles {
 protected:
  using Tensors = std::map<std::string, AnyTensor>;

  OnnxModel model_of(const GraphWriter& graph) const { return OnnxModel(ModelWriter(graph).write(path("model.onnx"))); }

  /// The most memory that a call has beyond its inputs. It keeps the outputs in `results`.
  std::int64_t peak_bytes_of(const OnnxModel& model, const Tensors& inputs) {
    results.clear();
    for (const auto& [name, x] : inputs) x.eval();
    reset_peak_memory();
    const std::int64_t before = memory_stats(default_device()).live_bytes;
    results = model(inputs);
    for (const auto& [name, y] : results) y.eval();
    return memory_stats(default_device()).peak_bytes - before;
  }

  /// The body of a loop that carries one value, from "before" to "after". It has no nodes yet.
  static GraphWriter loop_body() {
    return GraphWriter().input("i").input("go").input("before").output("go").output("after");
  }

  static GraphWriter loop_of(const GraphWriter& body, const GraphWriter::Names& outputs = {"y"}) {
    GraphWriter graph = GraphWriter().input("count", DType::i64).input("x", DType::f32);
    graph.node("Loop", {"count", "", "x"}, outputs, {{"body", body}});
    for (const std::string& name : outputs) graph.output(name);
    return graph;
  }

  /// CumSum is never deferred, so each of these has memory of its own.
  static GraphWriter& add_chain(GraphWriter& graph, std::string from, const std::string& to) {
    graph.constant("axis of " + to, scalar(0));
    for (int link = 9; link >= 0; --link) {
      const std::string next = link == 0 ? to : to + std::to_string(link);
      graph.node("CumSum", {std::exchange(from, next), "axis of " + to}, {next});
    }
    return graph;
  }

  Tensors results;
};

TEST_F(OnnxRuntime, IntermediatesAreFreedAfterTheirLastUse) {
  GraphWriter graph = GraphWriter().input("x", DType::f32).output("y");
  const AnyTensor x = zeros({4, 100'000});
  EXPECT_LT(peak_bytes_of(model_of(add_chain(graph, "x", "y")), {{"x", x}}), x.byte_size() * 5 / 2);
}

TEST_F(OnnxRuntime, ABranchFreesWhatOnlyItReads) {
  GraphWriter branch = GraphWriter().output("z");
  GraphWriter graph = GraphWriter().input("c", DType::boolean).input("x", DType::f32).output("y");
  add_chain(graph, "x", "h")
      .node("If", {"c"}, {"y"},
            {{"then_branch", add_chain(branch, "h", "z")}, {"else_branch", GraphWriter().output("x")}});
  const AnyTensor x = zeros({4, 100'000});
  EXPECT_LT(peak_bytes_of(model_of(graph), {{"c", scalar(true)}, {"x", x}}), x.byte_size() * 5 / 2);
}

TEST_F(OnnxRuntime, ALongLoopRunsInConstantMemory) {
  const OnnxModel model =
      model_of(loop_of(loop_body().constant("one", scalar(1.0)).node("Add", {"before", "one"}, {"after"})));
  const AnyTensor x = zeros({4096});  // large enough for the sums to be deferred
  const int count = test::on_cpu() ? 100'000 : 1000;
  EXPECT_LE(peak_bytes_of(model, {{"count", scalar(count)}, {"x", x}}), 4 * x.byte_size());
  EXPECT_TRUE(all(results.at("y") == count));
}

TEST_F(OnnxRuntime, AScatterInALoopChangesItsTensorInPlace) {
  const GraphWriter body = loop_body()
                               .constant("first", Tensor<1, Int>{0})
                               .constant("second", Tensor<1, Int>{1})
                               .node("Slice", {"before", "first", "second"}, {"view"})
                               .node("Squeeze", {"view"}, {"row"})
                               .node("Unsqueeze", {"i", "first"}, {"at"})
                               .node("ScatterND", {"before", "at", "row"}, {"after"}, {{"reduction", "add"}})
                               .node("Gather", {"after", "i"}, {"written"})
                               .output("written");
  const AnyTensor x = ones({4000, 100});
  const OnnxModel model = model_of(loop_of(body, {"y", "rows"}));
  EXPECT_LT(peak_bytes_of(model, {{"count", scalar(20)}, {"x", x}}), x.byte_size() * 3 / 2);
  EXPECT_EQ(sum(results.at("y") - 1).item<int>(), 100 + 19 * 200);
  EXPECT_EQ(sum(results.at("rows") - 1).item<int>(), 100 + 19 * 200);
  EXPECT_TRUE(all(x == 1));
}

TEST_F(OnnxRuntime, ASequenceGrowsInLinearTime) {
  const GraphWriter insert = GraphWriter().node("SequenceInsert", {"before", "i"}, {"longer"}).output("longer");
  const GraphWriter body = loop_body().node("If", {"go"}, {"after"},
                                            {{"then_branch", insert}, {"else_branch", GraphWriter().output("before")}});
  const OnnxModel model = model_of(GraphWriter()
                                       .input("count", DType::i64)
                                       .node("SequenceEmpty", {}, {"none"})
                                       .node("Loop", {"count", "", "none"}, {"all"}, {{"body", body}})
                                       .node("SequenceLength", {"all"}, {"length"})
                                       .output("length"));
  const auto least_time = [&](int count) {
    std::clock_t least = std::numeric_limits<std::clock_t>::max();
    for (int trial = 0; trial < 3; ++trial) {
      const std::clock_t start = std::clock();
      EXPECT_EQ(model({{"count", scalar(count)}}).at("length").item<int>(), count);
      least = std::min(least, std::clock() - start);
    }
    return least;
  };
  // Sixteen times the passes would take 256 times as long if each copied the sequence.
  EXPECT_LT(least_time(16'000), 64 * least_time(1000));
}

TEST_F(OnnxRuntime, GatherReadsOnlyItsRowsOfATable) {
  const Tensor<2> table = randn({8192, 64});
  OnnxModel model = model_of(GraphWriter()
                                 .input("ids", DType::i64)
                                 .initializer("table", table)
                                 .node("Gather", {"table", "ids"}, {"y"})
                                 .output("y"));
  for (const bool is_quantized : {false, true}) {
    if (is_quantized) nn::quantize(model, Scheme::q8_0());
    for (const AnyTensor& ids : {AnyTensor(scalar(-2)), AnyTensor(Tensor<2, Int>{{5, -1}, {0, 5}})}) {
      EXPECT_LT(peak_bytes_of(model, {{"ids", ids}}), table.byte_size() / 100);
      const auto error = max(abs(results.at("y") - take(table, 0, ids))).item<double>();
      EXPECT_EQ(error > 0, is_quantized);
      EXPECT_LT(error, 0.03);
    }
  }
}

TEST_F(OnnxRuntime, ArithmeticOnShapesStaysOnTheCpu) {
  const OnnxModel model = model_of(GraphWriter()
                                       .input("x", DType::f32)
                                       .constant("zero", scalar(0))
                                       .constant("two", scalar(2))
                                       .constant("first", Tensor<1, Int>{0})
                                       .node("Shape", {"x"}, {"shape"})
                                       .node("Gather", {"shape", "zero"}, {"rows"})
                                       .node("Mul", {"rows", "two"}, {"twice"})
                                       .node("Unsqueeze", {"twice", "first"}, {"size"})
                                       .node("Concat", {"size", "size"}, {"sizes"}, {{"axis", 0}})
                                       .node("ConstantOfShape", {"sizes"}, {"y"})
                                       .output("y"));
  int steps = 0;
  const auto observer = [&](const OnnxStep& step) {
    ++steps;
    const auto& [name, value] = step.outputs.at(0);
    EXPECT_EQ(std::get<AnyTensor>(value).device(), name == "y" ? default_device() : Device::cpu()) << name;
  };
  const auto outputs = model.run({{"x", AnyTensor(zeros({5, 3}))}}, {.observer = observer});
  EXPECT_EQ(std::get<AnyTensor>(outputs.at("y")).shape(), Shape({10, 10}));
  EXPECT_EQ(steps, 6);
}

TEST_F(OnnxRuntime, LoadingDoesNotFoldALargeBroadcast) {
  GraphWriter graph = GraphWriter()
                          .constant("a", ones({200}))
                          .constant("b", ones({200, 1}))
                          .constant("c", ones({200, 1, 1}))
                          .constant("one", scalar(1.0));
  // So long a sum does not stay pending.
  GraphWriter::Names terms = {"a", "b", "c"};
  terms.resize(100, "one");
  graph.node("Sum", terms, {"y"}).output("y");
  reset_peak_memory();
  const std::int64_t before = memory_stats(Device::cpu()).live_bytes;
  const OnnxModel model = model_of(graph);
  EXPECT_LT(memory_stats(Device::cpu()).peak_bytes - before, 100'000);
}

TEST_F(OnnxRuntime, DuplicatesRunOnce) {
  const OnnxModel model = model_of(GraphWriter()
                                       .input("x", DType::f32)
                                       .constant("two", scalar(2.0))
                                       .constant("also two", scalar(2.0))
                                       .node("Identity", {"x"}, {"also x"})
                                       .node("Mul", {"x", "two"}, {"a"})
                                       .node("Mul", {"also x", "also two"}, {"b"})
                                       .node("Neg", {"a"}, {"c"})
                                       .node("Neg", {"b"}, {"d"})
                                       .node("Add", {"c", "d"}, {"y"})
                                       .output("y"));
  std::vector<std::string> types;
  const auto outputs = model.run({{"x", AnyTensor(ones({1}))}},
                                 {.observer = [&](const OnnxStep& step) { types.emplace_back(step.type); }});
  EXPECT_EQ(std::get<AnyTensor>(outputs.at("y")).item<int>(), -4);
  EXPECT_EQ(types, (std::vector<std::string>{"Mul", "Neg", "Add"}));
}

}  // namespace
}  // namespace kiln::onnx_test
