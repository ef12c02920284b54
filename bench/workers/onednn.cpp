// Matrix products in oneDNN.
#include <omp.h>

#include <dnnl.hpp>

#include "workers/matrices.h"

namespace bench {
namespace {

using dnnl::memory;

// Converts the layout and the type, and returns `to`.
memory reorder(dnnl::stream stream, memory from, memory to) {
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
  return to;
}

// The matmul primitive, made once. In conda-forge's build dnnl_sgemm is eight times slower. The variant "reordered" has
// the right operand in the layout that the primitive picks.
Task onednn_matmul(const Job& job) {
  using Layout = memory::format_tag;
  const Matrices matrices(job);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const memory::data_type f32 = memory::data_type::f32;
  const memory::data_type type = job.operands[0].type == Type::bf16 ? memory::data_type::bf16 : f32;
  const memory::dims a_shape = {matrices.m, matrices.k};
  const memory::dims b_shape = {matrices.k, matrices.n};
  const memory::dims c_shape = {matrices.m, matrices.n};
  const Layout a_layout = matrices.a_transposed ? Layout::ba : Layout::ab;
  const Layout b_layout = matrices.b_transposed ? Layout::ba : Layout::ab;
  const dnnl::matmul::primitive_desc plan(
      engine, memory::desc(a_shape, type, a_layout),
      memory::desc(b_shape, type, job.variant == "reordered" ? Layout::any : b_layout),
      memory::desc(c_shape, type, Layout::ab));

  const memory a =
      reorder(stream, memory({a_shape, f32, a_layout}, engine, matrices.a.get()), memory(plan.src_desc(), engine));
  const memory b =
      reorder(stream, memory({b_shape, f32, b_layout}, engine, matrices.b.get()), memory(plan.weights_desc(), engine));
  const memory c(plan.dst_desc(), engine);
  const std::unordered_map<int, memory> arguments = {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}};
  const std::function<void()> run = [product = dnnl::matmul(plan), arguments, stream]() mutable {
    product.execute(stream, arguments);
    stream.wait();
  };
  Task task = matrices.task([=, floats = memory({c_shape, f32, Layout::ab}, engine, matrices.c.get())] {
    run();
    reorder(stream, c, floats);
  });
  task.run = run;
  return task;
}

}  // namespace

Library make_library() {
  return {.version = std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor),
          .set_thread_count = omp_set_num_threads,
          .operations = {{"matmul", onednn_matmul}}};
}

}  // namespace bench
