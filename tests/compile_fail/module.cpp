// Mistakes with modules.
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <vector>

using namespace kiln;

struct Unlisted {
  nn::Linear dense{2, 2};

  Tensor<2> operator()(const Tensor<2>& x) const { return dense(x); }
};

struct Network {
  nn::Linear dense{2, 2};
  const nn::Linear fixed{2, 2};
  std::vector<Unlisted> blocks;
  int width = 2;

#ifdef MISSPELLED  // error: 'dence' was not declared || undeclared identifier 'dence'
  KILN_MODULE(dence)
#endif
#ifdef NUMBER  // error: KILN_MODULE cannot list `width`: a member is a tensor, a struct with its own KILN_MODULE
  KILN_MODULE(dense, width)
#endif
#ifdef INNER_STRUCT_IS_NO_MODULE  // error: KILN_MODULE cannot list `blocks`
  KILN_MODULE(dense, blocks)
#endif
#ifdef CONST_MEMBER  // error: KILN_MODULE cannot list `fixed`
  KILN_MODULE(fixed)
#endif
#ifdef LISTED_TWICE  // error: KILN_MODULE(dense, dense) takes the plain names of up to 64 members, each once
  KILN_MODULE(dense, dense)
#endif
#ifdef EXPRESSION  // error: KILN_MODULE(dense.weight) takes the plain names
  KILN_MODULE(dense.weight)
#endif
};

void use_modules(const Unlisted& unlisted, const nn::Linear& layer) {
  (void)nn::parameters(unlisted.dense);
  (void)layer(ones({2}));

#ifdef NO_MACRO  // error: this is not a module
  (void)nn::parameters(unlisted);
#endif
#ifdef CONST_MODULE  // error: this function changes the module, so that cannot be const
  nn::set_training(layer, false);
#endif
#ifdef COPY  // error: deleted
  const nn::Linear copy = layer;
#endif
#ifdef INT_INPUT  // error: this operation needs a Float tensor
  (void)layer(ones<Int>({2}));
#endif
#ifdef WEIGHTS_HIDDEN_IN_A_SEQUENCE  // error: tensors that would never be trained or saved
  const nn::Sequential layers{Unlisted()};
#endif
}
