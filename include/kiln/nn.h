/// \file
/// Modules and layers, and what a training loop needs besides: optimizers, schedules and batches of data.
///
/// kiln.h leaves this out, since programs often use the names `nn`, `data` and `schedule` themselves.
#pragma once

#include "kiln/data.h"
#include "kiln/nn/activations.h"
#include "kiln/nn/attention.h"
#include "kiln/nn/convolution.h"
#include "kiln/nn/dropout.h"
#include "kiln/nn/embedding.h"
#include "kiln/nn/init.h"
#include "kiln/nn/linear.h"
#include "kiln/nn/lora.h"
#include "kiln/nn/module.h"
#include "kiln/nn/normalization.h"
#include "kiln/nn/parameters.h"
#include "kiln/nn/pooling.h"
#include "kiln/nn/recurrent.h"
#include "kiln/nn/sequence.h"
#include "kiln/nn/sequential.h"
#include "kiln/nn/state_dict.h"
#include "kiln/nn/transformer.h"
#include "kiln/optimizers.h"
#include "kiln/schedules.h"
