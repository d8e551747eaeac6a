// One series, step after step. A vector holds neighbouring neurons.
#pragma once

#include "activation.h"
#include "links.h"
#include "pool.h"

namespace jaxrc::JAXRC_SET {

// From this many multiplications a step repays waking other threads.
constexpr Size kSharedStep = 1 << 19;

// A dense matrix in strips of a few vectors' rows, each stored column by column.
template <class T>
class Columns {
 public:
  Columns(Strided<T> matrix, Size rows, Size columns)
      : vectors_(ceil_div(rows, W)), columns_(columns), data_(vectors_ * columns) {
    for (Size i = 0; i < rows; ++i) {
      const Size first = i / W / kStrip * kStrip, height = std::min(kStrip, vectors_ - first);
      Vec<T>* row = data_ + first * columns + (i / W - first);
      for (Size k = 0; k < columns; ++k) {
        row[k * height][i % W] = matrix.data[i * matrix.down + k * matrix.across];
      }
    }
  }

  // out[v] = start[v] + (matrix x)[v], for the vectors from `first`, a multiple of kStrip, to
  // `last`.
  JAXRC_INLINE void apply(const T* x, const Vec<T>* start, Vec<T>* out, Size first,
                          Size last) const {
    // With one column, as of a single input, the sums of a strip cost more than its products.
    if (columns_ == 1) {
      const Vec<T>*a = data_, factor = splat(x[0]);
      for (Size v = first; v < last; ++v) out[v] = start[v] + a[v] * factor;
      return;
    }
    for (Size v = first; v < last; v += kStrip) {
      with_constant<kStrip>(vectors_ - v, [&](auto height) {
        strip<height>(data_ + v * columns_, x, start + v, out + v);
      });
    }
  }

  static constexpr Size kStrip = 4;

 private:
  static constexpr int W = kWidth<T>;

  // Several sums for each vector run side by side, so that none waits for the one before.
  template <int N>
  JAXRC_INLINE void strip(const Vec<T>* a, const T* x, const Vec<T>* start, Vec<T>* out) const {
    constexpr int S = N > 2 ? 2 : 8 / N;
    Vec<T> sums[S][N] = {};
    Size k = 0;
    for (; k + S <= columns_; k += S) {
      JAXRC_UNROLL
      for (int i = 0; i < S * N; ++i) sums[i / N][i % N] += a[k * N + i] * x[k + i / N];
    }
    for (; k < columns_; ++k) {
      JAXRC_UNROLL
      for (int v = 0; v < N; ++v) sums[0][v] += a[k * N + v] * x[k];
    }
    JAXRC_UNROLL
    for (int i = S * N - 1; i >= N; --i) sums[(i / N - 1) / 2][i % N] += sums[i / N][i % N];
    JAXRC_UNROLL
    for (int v = 0; v < N; ++v) out[v] = start[v] + sums[0][v];
  }

  Size vectors_, columns_;
  Buffer<Vec<T>> data_;
};

template <class T>
class Single {
 public:
  Single(const Network<T>& net, Size steps)
      : net_(net),
        neurons_(ceil_div(net.neurons, W)),
        states_(ceil_div(net.states, W)),
        links_(net, steps),
        A_({net.A, net.states, 1}, net.degree ? 0 : net.neurons, net.states),
        B_({net.B, net.inputs, 1}, net.neurons, net.inputs),
        E_({net.E, net.neurons, 1}, net.E ? net.states : 0, net.neurons),
        bias_(padded(net.bias, net.neurons, 1)),
        leak_(padded(net.leak, net.states, net.leaks > 1)),
        e_(padded(net.e, net.E ? net.states : 0, 1)),
        W_(net.outputs * states_) {
    for (Size i = 0; i < net.states; ++i) {
      for (Size j = 0; j < net.outputs; ++j) {
        W_[j * states_ + i / W][i % W] = net.W[i * net.outputs + j];
      }
    }
    for (int i = 0; i < W; ++i) real_[i] = (states_ - 1) * W + i < net.states ? -1 : 0;
    for (int i = 0; i < W; ++i) linear_[i] = i < net.linear % W ? -1 : 0;
  }

  // Runs the rows from `first` on of one series, from `start`, and writes its final state.
  void run(const Run<T>& run, Size series, Size first, const T* start) const {
    const Size s = net_.states;
    const Size room = std::max((1 + links_.diagonal()) * states_ + 1, Links<T>::kSelected / W);
    Buffer<V> state(room), next(room), h(neurons_), g(net_.E ? states_ : 0);
    Buffer<T> u(net_.inputs), y(net_.outputs);
    const auto x = [&] { return reinterpret_cast<T*>(state.data()); };
    const auto set = [&](const T* values) {
      for (int copy = 0; copy <= links_.diagonal(); ++copy) std::copy_n(values, s, x() + copy * s);
    };
    set(start);
    if (run.fed) std::copy_n(run.last_output + series * run.fed, run.fed, y.data());
    for (Size t = first; t < run.count; ++t) {
      const T* given = run.inputs + (series * run.rows + t) * run.columns;
      if (run.restart && given[run.columns - 1] > 0) set(run.restart);
      for (Size j = 0; j < net_.inputs; ++j) {
        u[j] = j < run.fed ? y[j] : given[j - run.fed];
        if (net_.shift) u[j] = (u[j] - net_.shift[j]) / net_.scale[j];
      }
      step(state, u, h, g, next);
      std::swap(state, next);
      for (Size j = 0; j < net_.outputs; ++j) y[j] = read(state, j);
      if (!run.outputs) continue;
      T* out = run.outputs + (series * run.rows + t) * run.width;
      for (Size j = 0; j < net_.outputs; ++j) out[j] = y[j];
      if (run.shows_state) std::copy_n(x(), s, out + net_.outputs);
    }
    std::copy_n(x(), s, run.final_state + series * s);
    if (run.fed) std::copy_n(y.data(), run.fed, run.final_output + series * run.fed);
  }

 private:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>;
  static constexpr Size kBlock = 8 * Columns<T>::kStrip;

  static Buffer<V> padded(const T* values, Size count, Size stride) {
    Buffer<V> result(ceil_div(count, W));
    for (Size i = 0; values && i < count; ++i) result[i / W][i % W] = values[i * stride];
    return result;
  }

  // Every store could change a member, for all that the compiler knows. So loops work on copies.
  JAXRC_INLINE void step(const V* state, const T* u, V* h, V* g, V* next) const {
    const Size s = net_.states, work = net_.neurons * (net_.degree ? 4 * net_.degree : s);
    const auto blend = [=, leak = leak_.data(), twice = links_.diagonal()](const V* update,
                                                                           Size first, Size last) {
      for (Size v = first; v < last; ++v) {
        const V value = (1 - leak[v]) * state[v] + leak[v] * update[v];
        T* to = reinterpret_cast<T*>(next + v);
        if (twice) {
          store(to, value, s - v * W), store(to + s, value);
        } else {
          store(to, value);
        }
      }
    };
    const auto block = [&](Size b) {
      const Size first = b * kBlock, last = std::min(first + kBlock, neurons_);
      // The inputs come last, since in a closed loop they are the last to be known.
      if (net_.degree) {
        links_.apply(state, bias_, h, first, last);
      } else {
        A_.apply(reinterpret_cast<const T*>(state), bias_, h, first, last);
      }
      B_.apply(u, h, h, first, last);
      // One vector may hold both the last linear neurons and the first of the others.
      const Size bent = std::clamp(net_.linear / W, first, last);
      const bool mixed = net_.linear % W && bent == net_.linear / W && bent < last;
      const V unchanged = mixed ? h[bent] : V{};
      activate<T>(net_.activation, h + bent, last - bent);
      if (mixed) h[bent] = linear_ ? unchanged : h[bent];
      if (!net_.E) blend(h, first, last);
    };
    parallel_for(ceil_div(neurons_, kBlock), block, work >= kSharedStep);
    if (!net_.E) return;
    E_.apply(reinterpret_cast<const T*>(h), e_, g, 0, states_);
    blend(g, 0, states_);
  }

  JAXRC_INLINE T read(const V* x, Size output) const {
    const V* weights = W_ + output * states_;
    const Size last = states_ - 1;
    // The padding may hold NaN, from zero times an infinite input.
    V sums[4] = {weights[last] * V(Bits<T>(x[last]) & real_)};
    Size v = 0;
    for (; v + 4 <= last; v += 4) {
      JAXRC_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += weights[v + i] * x[v + i];
    }
    if (v) sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; v < last; ++v) sums[0] += weights[v] * x[v];
    return total<T>(sums[0]) + net_.intercept[output];
  }

  const Network<T>& net_;
  Size neurons_, states_;  // In vectors.
  Links<T> links_;
  Columns<T> A_, B_, E_;
  Buffer<V> bias_, leak_, e_, W_;
  Bits<T> real_, linear_;
};

}  // namespace jaxrc::JAXRC_SET
