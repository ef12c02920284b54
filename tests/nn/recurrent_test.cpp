// The recurrent layers' layouts, lengths and costs. tests/differential compares their values with libtorch's.
#include "kiln/nn/recurrent.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "autodiff/graph.h"
#include "nn/networks.h"
#include "nn/sequences.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

nn::LSTM deep_lstm(nn::BatchFirst batch_first = true, double dropout = 0) {
  seed(1);
  return {
      3, 4, {.num_layers = 2, .batch_first = batch_first, .dropout = dropout, .bidirectional = true, .proj_size = 2}};
}

/// Copies the weights of a layer's first direction to a cell.
void load_cell(detail::MutableModuleRef cell, detail::ModuleRef layer) {
  nn::load_state_dict(cell, nn::state_dict(layer),
                      {.rename = [](const std::string& name) { return name.substr(0, name.find("_l0")); }});
}

TEST(Recurrent, HasTheNamesOfPyTorchInItsOrder) {
  EXPECT_EQ(names_of(nn::parameters(nn::LSTM(3, 4, {.bidirectional = true, .proj_size = 2}))),
            (Names{"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0", "weight_hr_l0", "weight_ih_l0_reverse",
                   "weight_hh_l0_reverse", "bias_ih_l0_reverse", "bias_hh_l0_reverse", "weight_hr_l0_reverse"}));
  EXPECT_EQ(names_of(nn::parameters(nn::GRU(3, 4, {.num_layers = 2, .bias = false}))),
            (Names{"weight_ih_l0", "weight_hh_l0", "weight_ih_l1", "weight_hh_l1"}));
  EXPECT_EQ(names_of(nn::parameters(nn::RNNCell(3, 4))), (Names{"weight_ih", "weight_hh", "bias_ih", "bias_hh"}));
  static_assert(!std::is_copy_constructible_v<nn::LSTM> && !std::is_copy_constructible_v<nn::GRUCell>);
}

TEST(Recurrent, TakesEachLayoutOnlyWhenItIsNamed) {
  const Tensor<3> x = sequences({2, 5, 3}).as<3>();
  const nn::LSTMResult<3> expected = deep_lstm()(x);
  expect_type(expected.output, DType::f32, {2, 5, 4});
  expect_type(expected.hidden, DType::f32, {4, 2, 2});
  expect_type(expected.cell, DType::f32, {4, 2, 4});
  EXPECT_TRUE(expected.output.is_contiguous());
  const nn::LSTMResult<3> swapped = deep_lstm(false)(x.swap_dims(0, 1));
  expect_alike(swapped.output.swap_dims(0, 1), expected.output);
  expect_alike(swapped.cell, expected.cell);

  const nn::LSTMResult<2> alone = deep_lstm({})(x.slice(1));
  expect_alike(alone.output, expected.output.slice(1));
  expect_alike(alone.hidden, expected.hidden.slice(Range{}, 1));
  EXPECT_ERROR(ValueError, "make the layer with .batch_first = true", deep_lstm({})(x));
}

TEST(Recurrent, PaddingReachesNoStateAndNoGradient) {
  const nn::LSTM lstm = deep_lstm();
  const Tensor<1, Int> lengths = {2, 0, 4, 1};
  const AnyTensor is_padding = (arange(5) >= lengths.unsqueeze(1)).unsqueeze(2);
  const AnyTensor x = where(is_padding, not_a_number, sequences({4, 5, 3})).require_grad();
  const AnyTensor hidden = sequences({4, 4, 2}, 2);
  const AnyTensor cell = sequences({4, 4, 4}, 3);
  const auto loss = [](const auto& result) { return sum(result.output) + sum(result.hidden) + sum(result.cell); };
  const auto padded = lstm(x, {.hidden = hidden, .cell = cell, .lengths = lengths.to(DType::u8)});
  expect_all(mask_select(padded.output, is_padding), 0);

  Gradients expected;
  for (const std::int64_t i : {0, 2, 3}) {
    const Range real = {0, std::int64_t{lengths(i)}};
    const auto alone = lstm(x.slice(i, real), {.hidden = hidden.slice(Range{}, i), .cell = cell.slice(Range{}, i)});
    expect_alike(padded.output.slice(i, real), alone.output);
    expect_alike(padded.hidden.slice(Range{}, i), alone.hidden);
    expect_alike(padded.cell.slice(Range{}, i), alone.cell);
    expected += backward(loss(alone));
  }
  expect_identical(padded.cell.slice(Range{}, 1), cell.slice(Range{}, 1));
  const Gradients gradients = backward(loss(padded));
  expect_alike(gradients[x], expected[x]);
  for (const auto& [name, leaf] : nn::parameters(lstm)) expect_alike(gradients[leaf], expected[leaf]);
}

TEST(Recurrent, CellsAndPiecesEqualTheWholePass) {
  seed(1);
  const Tensor<2> x = sequences({6, 3}).as<2>();
  const nn::LSTM lstm(3, 4);
  const nn::GRU gru(3, 4);
  nn::LSTMCell lstm_cell(3, 4);
  nn::GRUCell gru_cell(3, 4);
  load_cell(lstm_cell, lstm);
  load_cell(gru_cell, gru);
  nn::LSTMState<1> state;
  Tensor<1> hidden;
  for (const Tensor<1>& step : unbind(x)) {
    state = lstm_cell(step, state);
    hidden = gru_cell(step, hidden);
  }
  expect_alike(state.hidden, lstm(x).output.slice(-1));
  expect_alike(state.cell, lstm(x).cell.squeeze(0));
  expect_alike(hidden, gru(x).hidden.squeeze(0));
  expect_alike(gru(x.slice(Range{4}), {.hidden = gru(x.slice(Range{0, 4})).hidden}).output,
               gru(x).output.slice(Range{4}));
}

// With this batch, the layers run in segments of three steps, and then one step is left.
TEST(Recurrent, SegmentsHaveTheGradientsOfALoopOverTheCell) {
  seed(1);
  const Tensor<3> x = sequences({7, 150, 2}).as<3>().require_grad();
  const Tensor<2> start = sequences({150, 3}, 2).as<2>().require_grad();
  const auto expect_same = [&](detail::ModuleRef layer, const AnyTensor& of_layer, detail::ModuleRef cell,
                               const AnyTensor& of_cell) {
    const Gradients gradients = backward(of_layer);
    const Gradients expected = backward(of_cell);
    expect_alike(gradients[x], expected[x]);
    expect_alike(gradients[start], expected[start]);
    const NamedTensors leaves = nn::parameters(layer);
    for (std::size_t i = 0; i < leaves.size(); ++i)
      expect_alike(gradients[leaves[i].second], expected[nn::parameters(cell)[i].second]);
  };
  const auto compare = [&](const auto& layer, auto cell) {
    load_cell(cell, layer);
    Tensor<2> hidden = start;
    Tensor<0> loss = scalar(0.0F);
    for (const Tensor<2>& step : unbind(x)) loss = loss + sum(square(hidden = cell(step, hidden)));
    expect_same(layer, sum(square(layer(x, {.hidden = start.unsqueeze(0)}).output)), cell, loss);
  };
  compare(nn::GRU(2, 3, {.batch_first = false}), nn::GRUCell(2, 3));
  compare(nn::RNN(2, 3, {.batch_first = false}), nn::RNNCell(2, 3));
  compare(nn::RNN(2, 3, {.nonlinearity = nn::Nonlinearity::relu, .batch_first = false}),
          nn::RNNCell(2, 3, {.nonlinearity = nn::Nonlinearity::relu}));

  const nn::LSTM lstm(2, 3, {.batch_first = false});
  nn::LSTMCell cell(2, 3);
  load_cell(cell, lstm);
  nn::LSTMState<2> state = {start, start};
  for (const Tensor<2>& step : unbind(x)) state = cell(step, state);
  const auto result = lstm(x, {.hidden = start.unsqueeze(0), .cell = start.unsqueeze(0)});
  expect_same(lstm, sum(square(result.cell) + result.hidden), cell, sum(square(state.cell) + state.hidden));
}

TEST(Recurrent, RecordsFarFewerNodesThanSteps) {
  const nn::LSTM lstm(2, 3);
  const std::uint64_t before = detail::next_order();
  EXPECT_TRUE(lstm(sequences({600, 2})).output.requires_grad());
  EXPECT_LT(detail::next_order() - before, 60U);
}

TEST(Recurrent, TakesNoStepsAndNoSequences) {
  const nn::LSTM lstm = deep_lstm();
  const AnyTensor cell = sequences({4, 2, 4});
  const auto unmoved = lstm(zeros({2, 0, 3}), {.hidden = zeros({4, 2, 2}), .cell = cell});
  expect_type(unmoved.output, DType::f32, {2, 0, 4});
  expect_identical(unmoved.cell, cell);
  const auto none = lstm(zeros({0, 5, 3}), {.lengths = zeros<Int>({0})});
  expect_type(none.output, DType::f32, {0, 5, 4});
  expect_all(backward(sum(none.output))[lstm.weights[0].weight_hh], 0);
}

TEST(Recurrent, HasSecondGradients) {
  seed(1);
  nn::LSTM lstm(1, 2, {.proj_size = 1});
  nn::to(lstm, DType::f64);
  check_gradients(
      [&](const Tensor<2>& x, const Tensor<2>& recurrent, const Tensor<2>& projection) {
        lstm.weights[0].weight_hh = recurrent;
        lstm.weights[0].weight_hr = projection;
        return lstm(x).output;
      },
      std::tuple(rand({3, 1}), rand({8, 1}), rand({1, 2})), {.order = 2});
}

TEST(Recurrent, HasSecondGradientsThroughFrozenWeights) {
  seed(1);
  nn::GRU gru(32, 32, {.batch_first = true, .bidirectional = true});
  const AnyTensor x = sequences({2, 3, 32}).require_grad();
  const auto curvature = [&] {
    const AnyTensor loss = sum(square(gru(x, {.lengths = Tensor<1, Int>{3, 2}}).output));
    return backward(sum(square(backward(loss, {.differentiable = true})[x])))[x];
  };
  nn::quantize(gru, Scheme::q8_0());
  const FloatActivations exact;
  const AnyTensor through_codes = curvature();
  widen_parameters(gru);
  expect_alike(through_codes, curvature());
}

TEST(Recurrent, AGraphKeepsTheWeightsThatItSaw) {
  const nn::LSTM lstm = deep_lstm();
  const AnyTensor loss = sum(lstm(sequences({2, 4, 3})).output);
  const Gradients before = backward(loss, {.keep_graph = true});
  for (const auto& [name, leaf] : nn::parameters(lstm)) nn::init::constant(leaf, 0);
  const Gradients after = backward(loss);
  for (const auto& [name, leaf] : nn::parameters(lstm)) expect_identical(after[leaf], before[leaf]);
}

TEST(Recurrent, WorkAndMemoryAreLinearInTheLength) {
  seed(1);
  const nn::RNN rnn(2, 8);
  const auto cost = [&](std::int64_t length) {
    const AnyTensor x = sequences({length, 2}).require_grad();
    const Meter meter;
    const AnyTensor loss = sum(rnn(x).output).eval();
    const std::int64_t bytes = meter.live_bytes();
    EXPECT_TRUE(all(is_finite(backward(loss)[x])));
    return std::pair(meter.elements() + meter.bytes_copied(), bytes);
  };
  const auto [work, bytes] = cost(200);
  const auto [more_work, more_bytes] = cost(2000);
  EXPECT_LT(more_work, 12 * work);
  EXPECT_LT(more_bytes, 12 * bytes);
}

TEST(Recurrent, HasTheSameBitsOnAnyThreads) {
  seed(1);
  const nn::LSTM lstm(8, 96, {.batch_first = false});
  const auto gradient_on = [&](int threads) {
    const ThreadCount count(threads);
    return backward(sum(lstm(sequences({3, 96, 8})).output))[lstm.weights[0].weight_hh].eval();
  };
  expect_identical(gradient_on(3), gradient_on(1));
}

TEST(Recurrent, DropsOnlyBetweenLayersAndWhileTraining) {
  nn::LSTM lstm = deep_lstm(true, 1);
  const AnyTensor x = sequences({2, 4, 3});
  const auto kept = deep_lstm()(x);
  expect_identical(lstm(x).hidden.narrow(0, 0, 2), kept.hidden.narrow(0, 0, 2));
  expect_identical(lstm(x).output, lstm(x * 2).output);
  EXPECT_TRUE(all(lstm(x).output != 0));
  nn::set_training(lstm, false);
  expect_identical(lstm(x).output, kept.output);
}

TEST(Recurrent, RunsInACheckpoint) {
  const nn::LSTM lstm = deep_lstm(true, 0.3);
  const Tensor<1, Int> lengths = {4, 2};
  expect_same_in_checkpoint(
      lstm, [&](const AnyTensor& x) { return lstm(x, {.lengths = lengths}).output; }, sequences({2, 4, 3}));
}

TEST(Recurrent, RunsInLowPrecision) {
  seed(1);
  nn::LSTM lstm(32, 64, {.batch_first = true, .proj_size = 32});
  expect_runs_in_low_precision(lstm, [&](const AnyTensor& x) { return lstm(x).output; }, sequences({2, 5, 32}));
  nn::GRUCell cell(32, 32);
  expect_runs_in_low_precision(cell, [&](const AnyTensor& x) { return cell(x, x); }, sequences({2, 32}));
}

TEST(Recurrent, RefusesWhatDoesNotFit) {
  EXPECT_ERROR(ValueError, "GRU: the hidden size is 0", nn::GRU(3, 0));
  EXPECT_ERROR(ValueError, "RNN: num_layers is 0", nn::RNN(3, 4, {.num_layers = 0}));
  EXPECT_ERROR(ValueError, "LSTM: proj_size is 4", nn::LSTM(3, 4, {.proj_size = 4}));
  EXPECT_ERROR(ValueError, "the probability -1 is not", nn::LSTM(3, 4, {.dropout = -1}));
  const nn::LSTM lstm(3, 4, {.batch_first = true});
  const AnyTensor x = zeros({2, 5, 3});
  const AnyTensor state = zeros({1, 2, 4});
  EXPECT_ERROR(ShapeError, "LSTM: the input [5, 4] is not [length, 3]", lstm(zeros({5, 4})));
  EXPECT_ERROR(TypeError, "Int", lstm(x.to(DType::i64)));
  EXPECT_ERROR(ValueError, "the state needs both", lstm(x, {.hidden = state}));
  EXPECT_ERROR(ShapeError, "cell is [2, 1, 4], but must be [1, 2, 4]",
               lstm(x, {.hidden = state, .cell = state.swap_dims(0, 1)}));
  EXPECT_ERROR(TypeError, "hidden is of i64", lstm(x, {.hidden = state.to(DType::i64), .cell = state}));
  EXPECT_ERROR(TypeError, "the lengths are of f32", lstm(x, {.lengths = ones({2})}));
  EXPECT_ERROR(ShapeError, "the lengths are [5], but must be [2]", lstm(x, {.lengths = ones<Int>({5})}));
  EXPECT_ERROR(ValueError, "a length is 6", lstm(x, {.lengths = Tensor<1, Int>{1, 6}}));
  EXPECT_ERROR(ValueError, "a length is -1", lstm(x, {.lengths = Tensor<1, Int>{-1, 5}}));
  EXPECT_ERROR(ShapeError, "GRUCell: the input [2, 4] is not [batch, 3] or [3]", nn::GRUCell(3, 4)(zeros({2, 4})));
  EXPECT_ERROR(ShapeError, "hidden is [1, 4], but must be [2, 4]", nn::RNNCell(3, 4)(zeros({2, 3}), zeros({1, 4})));
}

}  // namespace
}  // namespace kiln::test
