// Backpropagation through time for one group of lanes. States are recomputed from checkpoints.
#pragma once

#include <numeric>

#include "lanes.h"

namespace jaxrc::JAXRC_SET {

// The gradients of the weights, summed in float64.
struct Gradients {
  template <class T>
  explicit Gradients(const Network<T>& net)
      : A(net.neurons * (net.degree ? net.degree : net.states)),
        B(net.neurons * net.inputs),
        bias(net.neurons),
        leak(net.states),
        E(net.E ? net.states * net.neurons : 0),
        e(net.e ? net.states : 0),
        W(net.states * net.outputs),
        intercept(net.outputs) {}

  void operator+=(const Gradients& other) {
    using G = Gradients;
    for (auto part : {&G::A, &G::B, &G::bias, &G::leak, &G::E, &G::e, &G::W, &G::intercept}) {
      for (std::size_t i = 0; i < (this->*part).size(); ++i) (this->*part)[i] += (other.*part)[i];
    }
  }

  template <class T>
  void write(const Pullback<T>& pull, Size leaks) {
    if (leaks == 1) leak = {std::accumulate(leak.begin(), leak.end(), 0.0)};
    const auto copy = [](const auto& from, T* to) { std::copy(from.begin(), from.end(), to); };
    copy(A, pull.A), copy(B, pull.B), copy(bias, pull.bias), copy(leak, pull.leak);
    copy(E, pull.E), copy(e, pull.e), copy(W, pull.W), copy(intercept, pull.intercept);
  }

  std::vector<double> A, B, bias, leak, E, e, W, intercept;
};

template <class T, int N>
class Backward {
 public:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, L = N * W;

  // `first` is the row of the run's arrays that the places count from.
  Backward(const Lanes<T, N>& lanes, const Run<T>& run, const Pullback<T>& pull, Size block,
           const Places<L>& places, Size first)
      : adjoint(lanes.room(lanes.net.states)),
        lately(lanes.room(lanes.net.states)),
        lanes_(lanes),
        net_(lanes.net),
        run_(run),
        pull_(pull),
        places_(places),
        block_(block),
        first_(first),
        x_(net_.states, block + 1),
        u_(net_.inputs, block),
        h_(net_.neurons, block),
        delta_(net_.neurons, block),
        g_(net_.E ? net_.states : 0, block),
        of_y_(net_.outputs, block),
        spare_(lanes.room(std::max({net_.states, net_.neurons, net_.inputs}))),
        of_leak_(net_.states * N) {}

  // Takes `adjoint` from after step `steps` back to the start. `checkpoint(b)` is the state before
  // block b. Without `sums` it writes nothing. `entering(t)` may add to it before step t is undone.
  template <class Checkpoint, class Entering>
  void run(Size steps, Checkpoint checkpoint, Entering entering, Gradients* sums) {
    for (Size b = ceil_div(steps, block_) - 1; b >= 0; --b) {
      const Size first = b * block_, count = std::min(block_, steps - first);
      std::copy_n(checkpoint(b), net_.states * N, x_[0]);
      for (Size k = 0; k < count; ++k) {
        const T* rows[L];
        for (int l = 0; l < L; ++l) {
          rows[l] = run_.inputs + (first_ + places_.row(l, first + k)) * run_.columns;
        }
        lanes_.read(rows, net_.inputs, u_[k]);
        lanes_.step(x_[k], u_[k], h_[k], g_[k], x_[k + 1], delta_[k]);
      }
      for (Size k = count - 1; k >= 0; --k) {
        entering(first + k);
        undo(first + k, k, sums != nullptr);
        for (Size j = 0; b == 0 && j < net_.states * N; ++j) {
          lately[j] = larger(absolute(adjoint[j]), lately[j]);
        }
      }
      if (sums) add_block(count, *sums);
    }
  }

  Buffer<V> adjoint;
  Buffer<V> lately;  // Each entry's largest size in the first block.

 private:
  // An array for each step of a block. They lie an odd number of lines apart, to share the cache.
  struct Trace {
    Trace(Size size, Size steps)
        : stride(Lanes<T, N>::room(size) + 64 / kBytes), data(stride * steps) {}
    V* operator[](Size step) const { return data + step * stride; }
    Size stride;
    Buffer<V> data;
  };

  // Leaves the adjoint of the preactivation in `delta_`, and that of E f + e in `g_`.
  void undo(Size t, Size k, bool writes) {
    const Size n = net_.neurons, s = net_.states, p = net_.outputs;
    const T* rows[L];
    T* inputs[L];
    for (int l = 0; l < L; ++l) {
      const Size row = first_ + places_.first[l] + t;
      const bool live = t < places_.steps[l];
      rows[l] = live && pull_.of_outputs ? pull_.of_outputs + row * run_.width : nullptr;
      inputs[l] = live ? pull_.inputs + row * run_.columns : nullptr;
    }
    lanes_.read(rows, p, of_y_[k]);
    if (p) lanes_.product({net_.W, p, 1}, s, p, of_y_[k], nullptr, adjoint, true);
    if (run_.shows_state && pull_.of_outputs) {
      for (const T*& row : rows) row = row ? row + p : row;
      lanes_.read(rows, s, spare_);
      for (Size j = 0; j < s * N; ++j) adjoint[j] += spare_[j];
    }
    V *delta = delta_[k], *update = net_.E ? g_[k] : h_[k], *before = x_[k], *own = adjoint;
    for (Size j = 0; j < s * N; ++j) {
      const V rate = splat(lanes_.leak(j / N)), after = own[j];
      if (writes) of_leak_[j] += after * (update[j] - before[j]);
      own[j] = (1 - rate) * after;
      if (net_.E) {
        update[j] = rate * after;
      } else {
        delta[j] *= rate * after;
      }
    }
    if (net_.E) {
      lanes_.product({net_.E, 1, n}, n, s, update, nullptr, spare_);
      for (Size j = 0; j < n * N; ++j) delta[j] *= spare_[j];
    }
    if (!net_.degree) lanes_.product({net_.A, 1, s}, s, n, delta, nullptr, adjoint, true);
    const int32_t* indices = net_.indices;
    const T* values = net_.A;
    for (Size i = 0, links = net_.degree * n; links && i < n; ++i) {
      V from[N];
      std::copy_n(delta + i * N, N, from);
      for (Size at = i; at < links; at += n) {
        V* to = own + Size{indices[at]} * N;
        const T value = values[at];
        JAXRC_UNROLL
        for (int v = 0; v < N; ++v) to[v] += value * from[v];
      }
    }
    if (!writes) return;
    lanes_.read_out({net_.B, 1, net_.inputs}, net_.inputs, n, delta, nullptr, spare_);
    lanes_.write(spare_, net_.inputs, inputs);
  }

  void add_block(Size count, Gradients& sums) {
    const Size n = net_.neurons, s = net_.states;
    const auto in_turn = [](Size j) { return j; };
    for (Size i = 0; i < n; ++i) {
      if (net_.degree) {
        const auto linked = [&](Size k) { return Size{net_.indices[k * n + i]}; };
        add_row(count, delta_, i, x_, 0, net_.degree, linked, &sums.A[i], n);
      } else {
        add_row(count, delta_, i, x_, 0, s, in_turn, &sums.A[i * s], 1);
      }
      add_row(count, delta_, i, u_, 0, net_.inputs, in_turn, sums.B.data() + i * net_.inputs, 1);
      sums.bias[i] += sum(count, delta_, i);
    }
    for (Size i = 0; i < s; ++i) {
      if (net_.E) add_row(count, g_, i, h_, 0, n, in_turn, &sums.E[i * n], 1);
      if (net_.e) sums.e[i] += sum(count, g_, i);
      for (int v = 0; v < N; ++v) sums.leak[i] += total<T>(std::exchange(of_leak_[i * N + v], V{}));
    }
    for (Size j = 0; j < net_.outputs; ++j) {
      add_row(count, of_y_, j, x_, 1, s, in_turn, &sums.W[j], net_.outputs);
      sums.intercept[j] += sum(count, of_y_, j);
    }
  }

  // out[j * apart] += a[k][i] b[k + later][column(j)], summed over the steps k and the lanes.
  template <class Column>
  JAXRC_INLINE static void add_row(Size count, const Trace& a, Size i, const Trace& b, Size later,
                                   Size columns, Column column, double* out, Size apart) {
    for (Size first = 0; first < columns; first += 5) {
      with_constant<5>(columns - first, [&](auto constant) {
        constexpr int some = constant;
        V sums[some] = {};
        Size at[some];
        JAXRC_UNROLL
        for (int j = 0; j < some; ++j) at[j] = column(first + j) * N;
        for (Size k = 0; k < count; ++k) {
          const V *left = a[k] + i * N, *right = b[k + later];
          JAXRC_UNROLL
          for (int j = 0; j < some * N; ++j)
            sums[j % some] += left[j / some] * right[at[j % some] + j / some];
        }
        JAXRC_UNROLL
        for (int j = 0; j < some; ++j) out[(first + j) * apart] += total<T>(sums[j]);
      });
    }
  }

  static T sum(Size count, const Trace& a, Size i) {
    V all{};
    for (Size j = 0; j < count * N; ++j) all += a[j / N][i * N + j % N];
    return total<T>(all);
  }

  const Lanes<T, N>& lanes_;
  const Network<T>& net_;
  const Run<T>& run_;
  const Pullback<T>& pull_;
  Places<L> places_;
  Size block_, first_;
  Trace x_, u_, h_, delta_, g_, of_y_;
  Buffer<V> spare_, of_leak_;
};

}  // namespace jaxrc::JAXRC_SET
