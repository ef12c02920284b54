// Plain array code, as a user would write it.
#include <cstdint>

#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

Task kiln_twelve_operations(const Job& job) {
  return kiln_task([a = to_kiln(job, 0).as<1>(), b = to_kiln(job, 1).as<1>(), c = to_kiln(job, 2).as<1>()] {
    const Tensor<1> t = a * b + c;
    const Tensor<1> u = maximum(t, a) - b * 0.5;
    return (minimum(abs(u) * c + t, 4) + a) * (u - c);
  });
}

Task kiln_exp_sin_log(const Job& job) {
  return kiln_task([a = to_kiln(job, 0).as<1>(), b = to_kiln(job, 1).as<1>(), c = to_kiln(job, 2).as<1>()] {
    return exp(a) * sin(b) + log(c);
  });
}

Task kiln_rms_norm(const Job& job) {
  return kiln_task([x = to_kiln(job, 0).as<2>(), weight = to_kiln(job, 1).as<1>()] {
    return x * rsqrt(mean(x * x, 1, keepdim) + 1e-5) * weight;
  });
}

Task kiln_softmax(const Job& job) {
  return kiln_task([x = to_kiln(job, 0).as<2>()] {
    const Tensor<2> e = exp(x - max(x, 1, keepdim));
    return e / sum(e, 1, keepdim);
  });
}

Task kiln_layer_norm(const Job& job) {
  const Tensor<2> x = to_kiln(job, 0).as<2>().require_grad();
  const Tensor<1> weight = to_kiln(job, 1).as<1>().require_grad();
  const Tensor<1> bias = to_kiln(job, 2).as<1>().require_grad();
  return kiln_task([x, weight, bias, gradient = to_kiln(job, 3)] {
    const Tensor<2> centered = x - mean(x, 1, keepdim);
    const Tensor<2> y = centered * rsqrt(mean(centered * centered, 1, keepdim) + 1e-5) * weight + bias;
    return first_gradient(y, gradient, {x, weight, bias});
  });
}

constexpr Range interior = {1, -1};

Tensor<2> five_point_mean(const Tensor<2>& u) {
  constexpr Range before = {.stop = -2};
  constexpr Range after = {.start = 2};
  return 0.2 * (u.slice(interior, interior) + u.slice(before, interior) + u.slice(after, interior) +
                u.slice(interior, before) + u.slice(interior, after));
}

Task kiln_stencil(const Job& job) {
  return kiln_task([u = to_kiln(job, 0).as<2>()] { return five_point_mean(u); });
}

Task kiln_stencil_in_place(const Job& job) {
  return kiln_task([u = to_kiln(job, 0).as<2>()] {
    u.slice(interior, interior).assign(five_point_mean(u));
    return u;
  });
}

Task kiln_distances(const Job& job) {
  const Tensor<2> a = to_kiln(job, 0).as<2>();
  const Tensor<2> b = to_kiln(job, 1).as<2>();
  Task task = kiln_task([a, b] { return sqrt(sum(square(a.unsqueeze(1) - b.unsqueeze(0)), 2)); });
  if (job.variant == "result alone") {
    task.bytes = [a, b] { return static_cast<double>(a.dim(0) * b.dim(0) * sizeof(float)); };
  }
  return task;
}

Task kiln_n_body(const Job& job) {
  return kiln_task([positions = to_kiln(job, 0).as<2>(), masses = to_kiln(job, 1).as<2>()] {
    const Tensor<3> offsets = positions.unsqueeze(0) - positions.unsqueeze(1);
    const Tensor<3> squares = sum(offsets * offsets, 2, keepdim) + 0.01;
    return sum(offsets * (masses / (squares * sqrt(squares))), 1);
  });
}

Task kiln_channel_sum(const Job& job) {
  return kiln_task([image = to_kiln(job, 0).as<3, Int>(), weights = to_kiln(job, 1).as<1>()] {
    return sum(image.to<Float>() * weights, 2);
  });
}

Task kiln_kalman(const Job& job) {
  return kiln_task([f = to_kiln(job, 0).as<2>(), p = to_kiln(job, 1).as<2>(), q = to_kiln(job, 2).as<2>()] {
    return matmul(matmul(f, p), f.transpose()) + q;
  });
}

Task kiln_remainder(const Job& job) {
  return kiln_task([x = to_kiln(job, 0).as<1>(), m = to_kiln(job, 1).item<float>()] { return x % m; });
}

// Each of the 4^12 numbers gives another chain of twelve operations, all of the same cost, and then a tanh.
Tensor<1> numbered_expression(std::uint32_t number, const Tensor<1>& a, const Tensor<1>& b) {
  std::uint32_t digits = number * 0x9e3779b1;  // An odd factor mixes the digits, and maps no two numbers to one.
  Tensor<1> x = a;
  for (int i = 0; i < 12; ++i, digits /= 4) {
    const Tensor<1>& y = i % 2 == 0 ? b : a;
    const std::uint32_t digit = digits % 4;
    x = digit == 0 ? x + y : digit == 1 ? x - y : digit == 2 ? maximum(x, y) : minimum(x, y);
  }
  return tanh(x);
}

Task kiln_new_expression(const Job& job) {
  static std::uint32_t last_number = 1;  // It outlives the task, as Kiln's compiled code does.
  const Tensor<1> a = to_kiln(job, 0).as<1>();
  const Tensor<1> b = to_kiln(job, 1).as<1>();
  Task task = kiln_task([a, b] { return numbered_expression(1, a, b); });
  if (job.variant != "a later call") task.run = [a, b] { numbered_expression(++last_number, a, b).eval(); };
  return task;
}

}  // namespace

Operations kiln_fusion() {
  return {
      {"twelve_operations", kiln_twelve_operations},
      {"exp_sin_log", kiln_exp_sin_log},
      {"rms_norm_by_hand", kiln_rms_norm},
      {"softmax_by_hand", kiln_softmax},
      {"layer_norm_by_hand", kiln_layer_norm},
      {"stencil", kiln_stencil},
      {"stencil_in_place", kiln_stencil_in_place},
      {"distances", kiln_distances},
      {"n_body", kiln_n_body},
      {"channel_sum", kiln_channel_sum},
      {"kalman", kiln_kalman},
      {"remainder", kiln_remainder},
      {"new_expression", kiln_new_expression},
  };
}

}  // namespace bench
