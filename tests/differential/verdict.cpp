// Runs one trial in both libraries, and compares the results and the gradients.
#include "differential/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/tensor/view.h"
#include "differential/compare.h"
#include "kiln/interop/aten.h"

namespace kiln::differential {
namespace {

std::string first_line_of(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

bool same_storage(const AnyTensor& x, const AnyTensor& y) {
  return detail::view_of(x).storage.get() == detail::view_of(y).storage.get();
}

class Judge {
 public:
  Judge(Problem problem, at::Generator& generator)
      : problem_(std::move(problem)), options_(problem_.line->options), generator_(generator) {}

  std::string verdict() {
    try {
      theirs_ = ask_aten(problem_, 0, reference_dtype(trial().dtype));
    } catch (const std::exception& error) {
      if (trial().scale >= Scale::small) return "libtorch throws: " + first_line_of(error);
      may_throw_or_not();
      return {};
    }
    std::string fault = check_call();
    return fault.empty() && highest_order() > 0 ? check_gradients() : fault;
  }

 private:
  const Trial& trial() const { return problem_.trial; }

  int highest_order() const {
    const bool wanted = options_.no_gradient == nullptr && trial().arrangement != Arrangement::borrowed &&
                        (trial().specials == Specials::none || options_.no_special_gradients == nullptr);
    if (!wanted || std::ranges::none_of(problem_.samples, is_differentiated) ||
        std::ranges::none_of(theirs_[0], [](const at::Tensor& x) { return x.is_floating_point(); })) {
      return 0;
    }
    return trial().second_gradient && options_.no_second_gradient == nullptr ? 2 : 1;
  }

  /// What libtorch refuses, Kiln may do, or refuse with one of its own errors.
  void may_throw_or_not() const {
    std::vector<AnyTensor> inputs;
    inputs.reserve(problem_.samples.size());
    for (const Sample& sample : problem_.samples)
      inputs.push_back(sample.viewed(kiln_copy(sample.stored, sample.dtype)));
    try {
      for (const AnyTensor& result : call_kiln(problem_, inputs)) result.eval();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// The call with nothing tracked.
  std::string check_call() {
    std::vector<at::Tensor> borrowed;
    std::vector<AnyTensor> copies;
    std::vector<AnyTensor> inputs;
    for (const Sample& sample : problem_.samples) {
      if (sample.arrangement == Arrangement::borrowed) {
        borrowed.push_back(sample.stored.to(detail::aten_dtype(sample.dtype), /*non_blocking=*/false, /*copy=*/true));
      }
      copies.push_back(borrowed.empty() ? kiln_copy(sample.stored, sample.dtype) : from_aten(borrowed.back()));
      inputs.push_back(sample.viewed(copies.back()));
    }
    const std::vector<AnyTensor> results = call_kiln(problem_, inputs);
    if (std::string fault = check_independence(results, inputs); !fault.empty()) return fault;

    // Results must not notice what happens to borrowed memory after the call.
    const bool overwritten = !borrowed.empty() && !options_.view;
    for (std::size_t k = 0; overwritten && k < borrowed.size(); ++k) borrowed[k].zero_();
    if (std::string fault = check_answers(0, results); !fault.empty()) return fault;

    for (std::size_t k = 0; !overwritten && k < copies.size(); ++k) {
      const Sample& sample = problem_.samples[k];
      const std::string change =
          difference(copies[k], {.elements = sample.stored, .dtype = sample.dtype, .tolerance = 0});
      if (!change.empty()) return fmt::format("input {} has changed: {}", k, change);
    }
    return {};
  }

  std::string check_independence(const std::vector<AnyTensor>& results, const std::vector<AnyTensor>& inputs) const {
    for (std::size_t k = 0; k < results.size(); ++k) {
      const auto shares = [&](const AnyTensor& other) { return same_storage(results[k], other); };
      if (options_.view) {
        const bool possible = trial().arrangement == Arrangement::contiguous && results[k].size() > 0;
        if (possible && std::ranges::none_of(inputs, shares)) return fmt::format("result {} is not a view", k);
      } else if (std::ranges::any_of(inputs, shares)) {
        return fmt::format("result {} shares storage with an input", k);
      } else if (std::ranges::count_if(results, shares) > 1) {
        return fmt::format("result {} shares storage with another", k);
      } else if (!results[k].is_contiguous()) {
        return fmt::format("result {} is not row-major", k);
      }
    }
    return {};
  }

  std::string check_gradients() {
    draw_weights();
    try {
      theirs_ = ask_aten(problem_, highest_order(), at::kDouble);
    } catch (const std::exception& error) {
      return trial().scale >= Scale::small ? "libtorch's gradient throws: " + first_line_of(error) : "";
    }
    order_ = theirs_[2].empty() ? 1 : 2;
    conditioning_.reset();
    const Answers<AnyTensor> ours = differentiate_kiln(problem_, order_);
    std::string fault;
    for (std::size_t order = 0; fault.empty() && order < ours.size(); ++order)
      fault = check_answers(order, ours[order]);
    return fault;
  }

  void draw_weights() {
    // With eight bits, which every Float dtype holds.
    const auto weights_like = [&](const at::Tensor& x) {
      return draw_uniform(x.sizes(), -128, 128, generator_).round_().div_(64);
    };
    for (const at::Tensor& result : theirs_[0]) {
      at::Tensor cotangent = result.is_floating_point() ? weights_like(result) : at::Tensor();
      if (cotangent.defined() && trial().arrangement == Arrangement::broadcast && result.numel() > 0 &&
          result.dim() > 0) {
        cotangent = cotangent[0].expand_as(result).contiguous();
      }
      problem_.cotangents.push_back(cotangent);
    }
    for (const Sample& sample : problem_.samples) {
      const bool needed = highest_order() > 1 && is_differentiated(sample);
      problem_.directions.push_back(needed ? weights_like(sample.stored) : at::Tensor());
    }
  }

  std::string check_answers(std::size_t order, const std::vector<AnyTensor>& ours) {
    const std::vector<at::Tensor>& theirs = theirs_[order];
    if (ours.size() != theirs.size()) return fmt::format("there are {} results, not {}", ours.size(), theirs.size());
    for (std::size_t k = 0; k < ours.size(); ++k) {
      if (!theirs[k].defined()) continue;
      const std::string fault = difference(ours[k], expectation(order, k, ours[k].dtype()));
      if (fault.empty()) continue;
      if (order == 0) return fmt::format("{}result {}: {}", order_ > 0 ? "tracked " : "", k, fault);
      const std::size_t inputs = problem_.samples.size();
      return fmt::format("{}gradient for {} {}: {}", order > 1 ? "second " : "", k < inputs ? "input" : "cotangent",
                         k < inputs ? k : k - inputs, fault);
    }
    return {};
  }

  Expectation expectation(std::size_t order, std::size_t k, DType actual) {
    // Each order of derivative passes through more roundings.
    constexpr std::array<double, 3> roundings = {1, 2, 16};
    Expectation expected = {
        .elements = theirs_[order][k],
        .dtype = order == 0                    ? result_dtype(k, actual)
                 : k < problem_.samples.size() ? trial().dtype
                                               : actual,
        .precision = kind_of(trial().dtype) == Float ? trial().dtype : DType::f64,
        .tolerance = order == 0 && (options_.exact || options_.view) ? 0 : roundings[order] * options_.tolerance.scale,
        .sums_rounded_terms = order > 0 && trial().arrangement == Arrangement::broadcast,
    };
    if (kind_of(trial().dtype) == Float) {
      expected.conditioning = [this, order, k] { return conditioning()[order][k]; };
    }
    if (order > 0 && trial().specials != Specials::none) {
      expected.where = expected.elements.isfinite() & problem_.samples[k].stored.isfinite();
    }
    return expected;
  }

  DType result_dtype(std::size_t k, DType actual) const {
    if (k == 0 && options_.result) return *options_.result;
    const DType tested = trial().dtype;
    const DType given = detail::dtype_from_aten(theirs_[0][k].scalar_type());
    if (kind_of(tested) == Float) return given == DType::f64 ? tested : given;
    if (given != DType::i64 || tested == DType::i64 || reference_dtype(tested) != at::kLong) return given;
    // Whether this i64 stands in for the values' dtype shows with another. A sum of u64 stays u64.
    if (ask_aten(problem_, 0, at::kInt)[0].at(k).scalar_type() == at::kInt) return tested;
    return tested == DType::u64 && actual == DType::u64 ? actual : given;
  }

  /// How far each of libtorch's answers moves when everything is rounded once more, in units of that rounding.
  const Answers<at::Tensor>& conditioning() {
    if (conditioning_) return *conditioning_;
    Answers<at::Tensor> largest = theirs_;
    for_each_float(largest, [](at::Tensor& x, const at::Tensor& /*exact*/, std::size_t, std::size_t) {
      x = at::zeros_like(x, at::kDouble);
    });
    // A jump, as at a tie, says nothing about rounding.
    const auto movement = [](const at::Tensor& moved, const at::Tensor& exact, double step) {
      const at::Tensor slope = ((moved.to(at::kDouble) - exact).abs() / step).nan_to_num(0, 0);
      return slope.masked_fill(slope > 1e4 * (1 + exact.abs()), 0);
    };
    const auto absorb = [&](const Answers<at::Tensor>& moved, const auto& measure) {
      for_each_float(largest, [&](at::Tensor& x, const at::Tensor& exact, std::size_t order, std::size_t k) {
        if (k < moved[order].size() && moved[order][k].sizes() == exact.sizes()) {
          x = at::maximum(x, measure(moved[order][k], exact));
        }
      });
    };

    // Cancellation among the inputs shows when they are nudged.
    constexpr double step = 0x1p-36;
    const auto nudge = [&](at::Tensor& x) {
      if (x.defined() && x.is_floating_point()) x = x * draw_uniform(x.sizes(), 1 - step, 1 + step, generator_);
    };
    for (int round = 0; round < 4; ++round) {
      Problem nudged = problem_;
      for (Sample& sample : nudged.samples) nudge(sample.stored);
      std::ranges::for_each(nudged.cotangents, nudge);
      try {
        absorb(ask_aten(nudged, order_, at::kDouble), [&](const at::Tensor& moved, const at::Tensor& exact) {
          // An answer that so small a nudge changes by half stands for zero: it is one rounding of what cancelled.
          const at::Tensor meant = exact.masked_fill((moved - exact).abs() > exact.abs() / 2, 0);
          return at::maximum(movement(moved, exact, step), movement(meant, exact, 0x1p-52));
        });
      } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): an input has left its domain
      }
    }
    // Cancellation within the formula shows in libtorch's own error, which is luck for any one element.
    try {
      absorb(ask_aten(problem_, order_, at::kFloat), [&](const at::Tensor& moved, const at::Tensor& exact) {
        const at::Tensor error = movement(moved, exact, 0x1p-23);
        return at::maximum(error, error.mean().nan_to_num());
      });
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the expression takes only f64
    }
    return conditioning_.emplace(std::move(largest));
  }

  void for_each_float(Answers<at::Tensor>& answers, const auto& visit) const {
    for (std::size_t order = 0; order < answers.size(); ++order) {
      for (std::size_t k = 0; k < answers[order].size(); ++k) {
        const at::Tensor& exact = theirs_[order][k];
        if (exact.defined() && exact.is_floating_point()) visit(answers[order][k], exact, order, k);
      }
    }
  }

  Problem problem_;
  const Options& options_;
  at::Generator& generator_;
  Answers<at::Tensor> theirs_;
  /// The highest order of derivative in `theirs_`.
  int order_ = 0;
  std::optional<Answers<at::Tensor>> conditioning_;
};

}  // namespace

std::string verdict_on(Problem problem, at::Generator& generator) {
  try {
    return Judge(std::move(problem), generator).verdict();
  } catch (const std::exception& error) {
    return "it throws: " + first_line_of(error);
  }
}

}  // namespace kiln::differential
