// Fits a damped oscillation to noisy samples: the FFT finds a starting point, and Levenberg-Marquardt refines it.
#include <fmt/core.h>
#include <kiln/kiln.h>
#include <kiln/linalg.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>
#include <stdexcept>

#include "device_option.h"

using namespace kiln;

namespace {

constexpr double duration = 4;
constexpr std::array names = {"amplitude", "decay", "frequency", "phase", "offset"};

// `p.slice(i)` is a tensor, so it keeps the derivative that the number `p(i)` would lose.
Tensor<1> oscillation(const Tensor<1>& p, const Tensor<1>& t) {
  return p.slice(0) * exp(-p.slice(1) * t) * cos(2 * std::numbers::pi * p.slice(2) * t + p.slice(3)) + p.slice(4);
}

// The peak of the spectrum has about the signal's frequency and phase. Padding with zeros samples it more finely.
Tensor<1> first_guess(const Tensor<1>& y) {
  constexpr int padding = 8;
  const Tensor<1> centred = y - mean(y);
  const Tensor<1, Complex> spectrum = fft::rfft(centred, {.size = padding * y.size()});
  const auto peak = argmax(abs(spectrum)).item<std::int64_t>();
  return stack({2 * stddev(y), scalar(1 / duration), scalar(static_cast<double>(peak) / (padding * duration)),
                angle(spectrum.slice(peak)), mean(y)});
}

struct Fit {
  Tensor<1> parameters;
  Tensor<1> standard_errors;
  int steps = 0;
};

template <class Residuals>
Fit levenberg_marquardt(const Residuals& residuals, Tensor<1> p) {
  double damping = 1e-3;
  for (int step = 1; step <= 200; ++step) {
    const Tensor<1> r = residuals(p);
    const Tensor<2> j = jacobian(residuals, p);  // [samples, parameters], in forward mode
    const Tensor<2> curvature = matmul(j.transpose(), j);
    const Tensor<1> change = linalg::solve(curvature + damping * diag(curvature.diagonal()), matmul(r, j));
    if (norm(change) <= 1e-9 * norm(p)) {
      const Tensor<0> variance = dot(r, r) / (r.size() - p.size());
      return {p, sqrt(variance * linalg::inv(curvature).diagonal()), step};
    }
    if (norm(residuals(p - change)) < norm(r)) {
      p = p - change;
      damping /= 10;
    } else {
      damping *= 10;
    }
  }
  throw std::runtime_error("the fit has not converged");
}

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t samples = 100'000;
  double noise = 0.5;
  CLI::App app("Fits a damped oscillation to noisy samples of a known one, and compares the two.");
  app.add_option("--samples", samples, "The number of samples")
      ->check(CLI::Range(100, 10'000'000))
      ->capture_default_str();
  app.add_option("--noise", noise, "The standard deviation of the noise")
      ->check(CLI::Range(1e-6, 10.0))
      ->capture_default_str();
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  set_default_dtype(DType::f64);
  const Tensor<1> truth = {2, 0.7, 3.3, 0.5, 1};
  const Tensor<1> t = arange(samples).to<Float>() * duration / samples;
  const Tensor<1> y = oscillation(truth, t) + noise * randn({samples});

  const Tensor<1> guess = first_guess(y);
  const Fit fit = levenberg_marquardt([&](const Tensor<1>& p) { return oscillation(p, t) - y; }, guess);

  fmt::print("{:10} {:>8} {:>8} {:>8} {:>8}\n", "", "true", "guess", "fit", "error");
  for (int i = 0; const char* name : names) {
    fmt::print("{:10} {:8.4f} {:8.4f} {:8.4f} {:8.4f}\n", name, double(truth(i)), double(guess(i)),
               double(fit.parameters(i)), double(fit.standard_errors(i)));
    ++i;
  }
  const auto worst = max(abs(fit.parameters - truth) / fit.standard_errors).item<double>();
  fmt::print("{} steps; each parameter is within {:.1f} standard errors of the truth\n", fit.steps, worst);
  return worst < 4 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
