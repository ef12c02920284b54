// The expected rates are those of PyTorch 2.10's schedulers and of transformers', to 12 digits, up to each one's end.
#include "kiln/schedules.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>

#include "kiln/creation.h"
#include "kiln/error.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

void expect_rates(const schedule::Schedule& rate, const Values& expected, Where where = Where::current()) {
  Values rates;
  for (std::size_t step = 0; step < expected.size(); ++step) rates.push_back(rate(static_cast<std::int64_t>(step)));
  expect_near(floats(rates, {-1}, DType::f64), expected, 1e-11, where);
}

TEST(Schedules, WarmUpAndDecay) {
  expect_rates(schedule::warmup({.peak = 0.5, .warmup = 4}), {0, 0.125, 0.25, 0.375, 0.5, 0.5});
  expect_rates(schedule::warmup({.peak = 0.5, .warmup = 4, .start = 0.1}), {0.1, 0.2, 0.3, 0.4, 0.5, 0.5});
  expect_rates(schedule::cosine({.peak = 0.5, .warmup = 2, .steps = 7}),
               {0, 0.25, 0.5, 0.452254248594, 0.327254248594, 0.172745751406, 0.0477457514063, 0, 0, 0});
  expect_rates(schedule::cosine({.peak = 0.5, .steps = 5, .end = 0.1}),
               {0.5, 0.461803398875, 0.361803398875, 0.238196601125, 0.138196601125, 0.1, 0.1});
  expect_rates(schedule::linear({.peak = 0.5, .warmup = 2, .steps = 7}), {0, 0.25, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0});
  expect_rates(schedule::linear({.peak = 0.5, .warmup = 2, .steps = 2}), {0, 0.25, 0, 0});
  EXPECT_EQ(schedule::cosine({.peak = 1, .steps = 10, .end = 0.25})(INT64_MAX), 0.25);
}

TEST(Schedules, DropAtSteps) {
  expect_rates(schedule::step({.peak = 0.5, .every = 3}), {0.5, 0.5, 0.5, 0.05, 0.05, 0.05, 0.005, 0.005});
  expect_rates(schedule::step({.peak = 0.5, .warmup = 2, .every = 3, .factor = 0}), {0, 0.25, 0.5, 0});
  expect_rates(schedule::milestones({.peak = 0.5, .at = {5, 2, 5}, .factor = 0.5}),
               {0.5, 0.5, 0.25, 0.25, 0.25, 0.0625, 0.0625});
}

TEST(Schedules, OneCycleHasPyTorchsRatesAndMomenta) {
  const auto two = schedule::one_cycle({.peak = 0.5, .steps = 9});
  expect_rates(two, {0.02, 0.325679117617, 0.497207717725, 0.449283329673, 0.352822364496, 0.231318551333,
                     0.11436497658, 0.030446484879, 2e-06, 2e-06, 2e-06});
  expect_rates([&](std::int64_t step) { return two.momentum(step); },
               {0.95, 0.886316850496, 0.850558458689, 0.860143374639, 0.879435644843, 0.903736504679, 0.927127313193,
                0.943911078669, 0.95, 0.95});
  const auto three = schedule::one_cycle({.peak = 0.5,
                                          .steps = 9,
                                          .pct_start = 0.4,
                                          .div_factor = 10,
                                          .final_div_factor = 5,
                                          .linear = true,
                                          .three_phase = true});
  expect_rates(three, {0.05, 0.223076923077, 0.396153846154, 0.430769230769, 0.257692307692, 0.0846153846154,
                       0.0385714285714, 0.0242857142857, 0.01});
  expect_rates(
      [&](std::int64_t step) { return three.momentum(step); },
      {0.95, 0.911538461538, 0.873076923077, 0.865384615385, 0.903846153846, 0.942307692308, 0.95, 0.95, 0.95});
  expect_rates(schedule::one_cycle({.peak = 0.5, .steps = 3, .pct_start = 0}), {0.3750005, 0.1250015, 2e-06});
}

TEST(Schedules, OneCycleTakesPhasesOfNoLength) {
  expect_rates(schedule::one_cycle({.peak = 0.5, .steps = 2, .pct_start = 0.5}), {0.5, 2e-06});
  expect_rates(schedule::one_cycle({.peak = 0.5, .steps = 2, .pct_start = 1}), {0.02, 0.5, 0.5});
  expect_rates(schedule::one_cycle({.peak = 0.5, .steps = 1}), {2e-06, 2e-06});
}

/// Each report goes to a new schedule, with the state of the last.
void expect_plateau_rates(const schedule::PlateauOptions& options, const Values& metrics, const Values& expected,
                          Where where = Where::current()) {
  auto state = schedule::on_plateau(options).state("plateau.");
  const auto after_report = [&](std::int64_t step) {
    auto rate = schedule::on_plateau(options);
    rate.set_state(state, "plateau.");
    const double returned = rate.report(metrics.at(static_cast<std::size_t>(step)));
    EXPECT_EQ(rate(step), returned);
    state = rate.state("plateau.");
    return returned;
  };
  expect_rates(after_report, expected, where);
}

TEST(Schedules, OnPlateauHasPyTorchsRatesAndResumes) {
  const Values metrics = {5, 4, 4, 4, 3.9999, 4, 4, not_a_number, 3, 3, 3, 3, 3, 3, 3};
  expect_plateau_rates({.peak = 0.5, .factor = 0.5, .patience = 1}, metrics,
                       {0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.0625, 0.0625, 0.0625, 0.03125, 0.03125, 0.015625,
                        0.015625, 0.0078125});
  expect_plateau_rates({.peak = 0.5, .factor = 0.5, .patience = 0, .cooldown = 2, .end = 0.1}, metrics,
                       {0.5, 0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 0.125, 0.125, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1});
  expect_plateau_rates(
      {.peak = 0.5, .patience = 2, .threshold = 0.5, .absolute = true, .maximize = true}, metrics,
      {0.5, 0.5, 0.5, 0.05, 0.05, 0.05, 0.005, 0.005, 0.005, 0.0005, 0.0005, 0.0005, 5e-05, 5e-05, 5e-05});
  expect_plateau_rates(
      {.peak = 0.5, .patience = 0}, metrics,
      {0.5, 0.5, 0.05, 0.005, 0.0005, 5e-05, 5e-06, 5e-07, 5e-07, 5e-08, 5e-09, 5e-09, 5e-09, 5e-09, 5e-09});
}

TEST(Schedules, OnPlateauMeasuresItsThresholdByMagnitude) {
  expect_plateau_rates({.peak = 1, .factor = 0.5, .patience = 0, .threshold = 0.1}, {-10, -10, -10.5, -12},
                       {1, 0.5, 0.25, 0.25});
  expect_plateau_rates({.peak = 1, .factor = 0.5, .patience = 0, .threshold = 0.1, .maximize = true}, {10, 10.5, 12},
                       {1, 0.5, 0.5});
}

TEST(Schedules, RefuseBadSettingsAndSteps) {
  EXPECT_ERROR(ValueError, "cosine: peak is 0", schedule::cosine({.steps = 5}));
  EXPECT_ERROR(ValueError, "linear: steps is 0", schedule::linear({.peak = 1}));
  EXPECT_ERROR(ValueError, "at most steps, 5", schedule::cosine({.peak = 1, .warmup = 6, .steps = 5}));
  EXPECT_ERROR(ValueError, "end is nan", schedule::cosine({.peak = 1, .steps = 5, .end = not_a_number}));
  EXPECT_ERROR(ValueError, "warmup is -1", schedule::warmup({.peak = 1, .warmup = -1}));
  EXPECT_ERROR(ValueError, "the step is -1", schedule::warmup({.peak = 1})(-1));
  EXPECT_ERROR(ValueError, "every is 0", schedule::step({.peak = 1}));
  EXPECT_ERROR(ValueError, "factor is 10", schedule::milestones({.peak = 1, .factor = 10}));
  EXPECT_ERROR(ValueError, "milestone is -3", schedule::milestones({.peak = 1, .at = {-3}}));
  EXPECT_ERROR(ValueError, "pct_start is 30", schedule::one_cycle({.peak = 1, .steps = 5, .pct_start = 30}));
  EXPECT_ERROR(ValueError, "three_phase",
               schedule::one_cycle({.peak = 1, .steps = 5, .pct_start = 0.6, .three_phase = true}));
  EXPECT_ERROR(ValueError, "the step is -1", schedule::one_cycle({.peak = 1, .steps = 5}).momentum(-1));
  EXPECT_ERROR(ValueError, "factor is 1", schedule::on_plateau({.peak = 1, .factor = 1}));
  EXPECT_ERROR(ValueError, "at most peak", schedule::on_plateau({.peak = 1, .end = 2}));

  auto rate = schedule::on_plateau({.peak = 1});
  auto state = rate.state();
  state["learning_rate"] = scalar(-1.0, {.dtype = DType::f64});
  EXPECT_ERROR(ValueError, "learning_rate is -1", rate.set_state(state));
  EXPECT_EQ(rate(), 1);
}

}  // namespace
}  // namespace kiln::test
