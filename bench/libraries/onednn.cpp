// oneDNN as a second peer for matrix products: libtorch's come from MKL, which is slow on AMD processors.
#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>

#include "library.h"

namespace bench {
namespace {

float* elements_of(const dnnl::memory& matrix) { return static_cast<float*>(matrix.get_data_handle()); }

class OneDnn final : public Library {
 public:
  std::string name() const override { return "oneDNN"; }
  std::string version() const override {
    return std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor);
  }
  void set_thread_count(int count) const override { omp_set_num_threads(count); }

  // The matmul primitive, made once. In conda-forge's build dnnl_sgemm is eight times slower.
  Task matrix_product(const Array& left, const Array& right) const override {
    const dnnl::memory a = matrix(left.shape);
    const dnnl::memory b = matrix(right.shape);
    const dnnl::memory c = matrix({left.shape[0], right.shape[1]});
    std::ranges::copy(left.values, elements_of(a));
    std::ranges::copy(right.values, elements_of(b));

    const dnnl::matmul product(dnnl::matmul::primitive_desc(engine_, a.get_desc(), b.get_desc(), c.get_desc()));
    auto multiply = [=, stream = dnnl::stream(engine_)]() mutable {
      product.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
      stream.wait();
    };
    auto result = [multiply, c, count = left.shape[0] * right.shape[1]]() mutable {
      multiply();
      return std::vector<float>(elements_of(c), elements_of(c) + count);
    };
    return {.run = multiply, .result = result};
  }

 private:
  dnnl::memory matrix(const dnnl::memory::dims& shape) const {
    return {{shape, dnnl::memory::data_type::f32, dnnl::memory::format_tag::ab}, engine_};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
};

}  // namespace

std::unique_ptr<Library> make_onednn() { return std::make_unique<OneDnn>(); }

}  // namespace bench
