// What the kernels are given. Arrays are row-major, and `ffi.cc` has checked their shapes and
// indices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace jaxrc {

using Size = std::ptrdiff_t;

// `_network.py` lists these in the same order.
enum class Activation { identity, tanh, sigmoid, relu, leaky_relu, hard_tanh, elu, count };

// x' = (1 - leak) x + leak (E f(A x + B (u - shift) / scale + bias) + e), y = x' W + intercept.
// An array that the network lacks is null.
template <class T>
struct Network {
  Size neurons, states, inputs, outputs;
  Size degree;             // Links into each neuron, or 0 if A is dense.
  Size linear;             // How many of the first neurons have no activation.
  Size leaks;              // 1, or one for each state.
  const int32_t* indices;  // (degree, neurons)
  const T* A;              // (degree, neurons) or (neurons, states)
  const T *B, *bias, *leak, *E, *e, *shift, *scale, *W, *intercept;
  Activation activation;
};

// A batch of series. Only the first `count` rows of each are run, and later outputs are zero.
template <class T>
struct Run {
  Size batch, rows, count;
  Size fed;      // How many of the network's first inputs are its last outputs.
  Size columns;  // Of `inputs`: the network's other inputs, and then the flag of a restart.
  Size width;    // Of `outputs`: y, and then the state if `shows_state`.
  bool shows_state;
  bool cut;          // Whether time may be cut into segments.
  const T* restart;  // The state to return to before a row whose flag is set.
  const T *state, *last_output, *inputs;
  T *final_state, *final_output;
  T* outputs;  // Null if they are not wanted.
};

// The backward pass of an open loop on inputs that need no scaling.
template <class T>
struct Pullback {
  const T* of_final_state;
  const T* of_outputs;  // Null for zeros.
  T *A, *B, *bias, *leak, *E, *e, *W, *intercept, *state, *inputs;
};

// A chunk of a regression. Rows of weight zero, such as padding, may hold anything.
template <class T>
struct Rows {
  Size count, features, outputs;
  const T *x, *y, *weight;

  std::vector<Size> used() const {
    std::vector<Size> rows;
    rows.reserve(count);
    for (Size row = 0; row < count; ++row) {
      if (weight[row] > 0) rows.push_back(row);
    }
    return rows;
  }
};

// As in `readouts/_ridge.py`.
template <class T>
struct Frame {
  Size strong;
  T *x_origin, *y_origin, *y_scale, *directions, *guess;
};

// The Gram matrix of the weighted channels [1, y - p guess, p, z] in a frame.
template <class T>
struct Sums : Rows<T>, Frame<T> {
  std::vector<Size> panels;  // The first is [1, y - p guess, p], and the others share z.
  std::vector<T*> blocks;    // The products of panels i and j >= i, row by row.
};

// The normal equations in the channels [p, z] of such a Gram matrix G. Their matrix is
// G - count means means' + penalty I, with pin directions directions' added to the part of z.
template <class T>
struct Equations {
  Size features, strong, outputs, probes;
  std::vector<Size> panels;
  std::vector<const T*> blocks;
  const T *directions, *means, *right, *probe;
  T count, pin, penalty;
  T* solution;         // Zero if the matrix has no Cholesky factor L.
  T *gain, *factored;  // The sum of the squares of L⁻¹ probe, and 1 or 0.
};

// As in `_sensitivities.py`. A whole vector of `values` can be loaded from any column's feature.
template <class T>
struct Sensitivities {
  Size windows, steps, size, depth, units, features, columns, outputs, rows;
  const T *jacobians, *effects, *slopes, *values, *start, *weights, *residuals;
  const int32_t *unit, *feature;
  T *end, *sketch, *gradient;
};

template <class T>
struct Kernels {
  void (*run)(const Network<T>&, const Run<T>&);
  void (*pull_back)(const Network<T>&, const Run<T>&, const Pullback<T>&);
  void (*find_frame)(const Rows<T>&, T penalty, const Frame<T>&);
  void (*sum)(const Sums<T>&);
  void (*solve)(const Equations<T>&);
  void (*propagate)(const Sensitivities<T>&);
};

// `kernels.cc`, as compiled for one instruction set.
struct InstructionSet {
  Kernels<float> single;
  Kernels<double> twice;
};

}  // namespace jaxrc
