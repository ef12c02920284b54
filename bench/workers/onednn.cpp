// Matrix products in oneDNN.
#include <omp.h>

#include <dnnl.hpp>

#include "workers/matrices.h"

namespace bench {
namespace {

// The matmul primitive, made once. In conda-forge's build dnnl_sgemm is eight times slower.
Task onednn_matmul(const Job& job) {
  const Matrices matrices(job);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto memory = [&](const dnnl::memory::dims& shape, bool transposed, const Floats& values) {
    using enum dnnl::memory::format_tag;
    return dnnl::memory({shape, dnnl::memory::data_type::f32, transposed ? ba : ab}, engine, values.get());
  };
  const dnnl::memory a = memory({matrices.m, matrices.k}, matrices.a_transposed, matrices.a);
  const dnnl::memory b = memory({matrices.k, matrices.n}, matrices.b_transposed, matrices.b);
  const dnnl::memory c = memory({matrices.m, matrices.n}, false, matrices.c);

  const dnnl::matmul product(dnnl::matmul::primitive_desc(engine, a.get_desc(), b.get_desc(), c.get_desc()));
  const std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}};
  return matrices.task([product, arguments, stream = dnnl::stream(engine)]() mutable {
    product.execute(stream, arguments);
    stream.wait();
  });
}

}  // namespace

Library make_library() {
  return {.version = std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor),
          .set_thread_count = omp_set_num_threads,
          .operations = {{"matmul", onednn_matmul}}};
}

}  // namespace bench
