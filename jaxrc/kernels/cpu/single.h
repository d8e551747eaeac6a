// One series, step after step. A vector holds neighbouring neurons.
#pragma once

#include "activation.h"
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

// By plain loads, since on many processors the instruction for this is slower.
template <class T, int... I>
JAXRC_INLINE Vec<T> gather(const T* x, const int32_t* at, std::integer_sequence<int, I...>) {
  uint64_t pairs[sizeof...(I) / 2];
  std::memcpy(pairs, at, sizeof pairs);
  constexpr bool little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
  return Vec<T>{x[uint32_t(pairs[I / 2] >> (I % 2 == little ? 32 : 0))]...};
}

#ifdef __AVX512F__
// A gather from up to `2 Pairs` vectors, by permutations of registers.
template <int Pairs>
JAXRC_INLINE Vec<float> select(const Vec<float>* x, Bits<float> at) {
  if constexpr (Pairs == 1) {
    return _mm512_permutex2var_ps(x[0], __m512i(at), x[1]);
  } else {
    const auto upper = _mm512_test_epi32_mask(__m512i(at), _mm512_set1_epi32(16 * Pairs));
    return _mm512_mask_blend_ps(upper, select<Pairs / 2>(x, at), select<Pairs / 2>(x + Pairs, at));
  }
}
#endif

// The links of a sparse matrix, read where they lie. Only those of a last, partial vector are
// copied.
template <class T>
class Links {
 public:
  explicit Links(const Network<T>& net)
      : net_(net), whole_(net.neurons / W), indices_(net.degree * W), values_(net.degree * W) {
    const Size n = net.neurons;
    diagonal_ = net.degree > 0 && n == net.states;
    for (Size k = 0; k < net.degree; ++k) {
      const int32_t* at = net.indices + k * n;
      std::copy(at + whole_ * W, at + n, indices_ + k * W);
      std::copy(net.A + k * n + whole_ * W, net.A + (k + 1) * n, values_ + k * W);
      for (Size i = 1; diagonal_ && i < n; ++i) {
        diagonal_ = at[i] == (at[i - 1] + 1 == n ? 0 : at[i - 1] + 1);
      }
    }
  }

  // Whether each link is a wrapped diagonal. Then x must be followed by a copy of itself.
  bool diagonal() const { return diagonal_; }

  // out[v] += (matrix x)[v], for the vectors from `first` to `last`.
  JAXRC_INLINE void add(const Vec<T>* state, Vec<T>* out, Size first, Size last) const {
    const T* x = reinterpret_cast<const T*>(state);
    if (diagonal_) {
      const auto in_a_row = [x, at = net_.indices](Size link, Size i, auto) {
        return load(x + at[link] + i);
      };
      return sum<4>(out, first, last, in_a_row);
    }
#ifdef __AVX512F__
    if constexpr (sizeof(T) == 4) {
      const auto selecting = [&](auto pairs) {
        sum<1>(out, first, last,
               [=](Size, Size, auto at) { return select<pairs>(state, load(at)); });
      };
      if (net_.states <= 128) return selecting(std::integral_constant<int, 4>{});
      if (net_.states <= 256) return selecting(std::integral_constant<int, 8>{});
      if (net_.states <= kSelected) return selecting(std::integral_constant<int, 16>{});
    }
#endif
    sum<1>(out, first, last, [x](Size, Size, auto at) { return gather(x, at, kEntries<T>); });
  }

  // A state has room for at least this many numbers.
  static constexpr Size kSelected = 512;

 private:
  static constexpr int W = kWidth<T>;

  // `read` gets where a link's indices begin, the first neuron, and that one's index. N vectors are
  // summed side by side.
  template <int N, class Read>
  JAXRC_INLINE void sum(Vec<T>* out, Size first, Size last, Read read) const {
    const Size n = net_.neurons, degree = net_.degree, end = std::min(last, whole_);
    const auto some = [&](auto constant, Size v, const int32_t* at, const T* values, Size next) {
      constexpr int count = constant;
      Vec<T> own[count];
      JAXRC_UNROLL
      for (int j = 0; j < count; ++j) own[j] = out[v + j];
      for (Size k = 0; k < degree; ++k) {
        JAXRC_UNROLL
        for (int j = 0; j < count; ++j) {
          own[j] +=
              load(values + k * next + j * W) * read(k * n, (v + j) * W, at + k * next + j * W);
        }
      }
      JAXRC_UNROLL
      for (int j = 0; j < count; ++j) out[v + j] = own[j];
    };
    Size v = first;
    for (; N > 1 && v + N <= end; v += N) {
      some(std::integral_constant<int, N>{}, v, net_.indices + v * W, net_.A + v * W, n);
    }
    for (; v < last; ++v) {
      const bool own = v < whole_;
      some(std::integral_constant<int, 1>{}, v, own ? net_.indices + v * W : indices_,
           own ? net_.A + v * W : values_, own ? n : W);
    }
  }

  const Network<T>& net_;
  Size whole_;
  Buffer<int32_t> indices_;
  Buffer<T> values_;
  bool diagonal_;
};

template <class T>
class Single {
 public:
  explicit Single(const Network<T>& net)
      : net_(net),
        neurons_(ceil_div(net.neurons, W)),
        states_(ceil_div(net.states, W)),
        links_(net),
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
  }

  // Runs the rows from `first` on of one series, from `start`, and writes its final state.
  void run(const Run<T>& run, Size series, Size first, const T* start) const {
    const Size s = net_.states;
    Buffer<V> state(std::max((1 + links_.diagonal()) * states_ + 1, Links<T>::kSelected / W)),
        h(neurons_), g(states_);
    Buffer<T> u(net_.inputs), y(net_.outputs);
    T* x = reinterpret_cast<T*>(state.data());
    std::copy_n(start, s, x);
    if (run.fed) std::copy_n(run.last_output + series * run.fed, run.fed, y.data());
    for (Size t = first; t < run.count; ++t) {
      const T* given = run.inputs + (series * run.rows + t) * run.columns;
      if (run.restart && given[run.columns - 1] > 0) std::copy_n(run.restart, s, x);
      for (Size j = 0; j < net_.inputs; ++j) {
        u[j] = j < run.fed ? y[j] : given[j - run.fed];
        if (net_.shift) u[j] = (u[j] - net_.shift[j]) / net_.scale[j];
      }
      step(state, u, h, g);
      for (Size j = 0; j < net_.outputs; ++j) y[j] = read(state, j);
      if (!run.outputs) continue;
      T* out = run.outputs + (series * run.rows + t) * run.width;
      for (Size j = 0; j < net_.outputs; ++j) out[j] = y[j];
      if (run.shows_state) std::copy_n(x, s, out + net_.outputs);
    }
    std::copy_n(x, s, run.final_state + series * s);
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

  JAXRC_INLINE void step(V* state, const T* u, V* h, V* g) const {
    T* x = reinterpret_cast<T*>(state);
    const Size s = net_.states, work = net_.neurons * (net_.degree ? 4 * net_.degree : s);
    if (links_.diagonal()) std::memcpy(x + s, x, s * sizeof(T));
    const auto block = [&](Size b) {
      const Size first = b * kBlock, last = std::min(first + kBlock, neurons_);
      // The inputs come last, since in a closed loop they are the last to be known.
      if (net_.degree) {
        for (Size v = first; v < last; ++v) h[v] = bias_[v];
        links_.add(state, h, first, last);
      } else {
        A_.apply(x, bias_, h, first, last);
      }
      B_.apply(u, h, h, first, last);
      activate<T>(net_.activation, h + first, last - first);
    };
    parallel_for(ceil_div(neurons_, kBlock), block, work >= kSharedStep);
    if (net_.E) E_.apply(reinterpret_cast<const T*>(h), e_, g, 0, states_);
    const V* update = net_.E ? g : h;
    const V* leak = leak_;
    for (Size v = 0, end = states_; v < end; ++v)
      state[v] = (1 - leak[v]) * state[v] + leak[v] * update[v];
    // Zero times an infinite input would leave NaN in the padding, for the readout to find.
    state[states_ - 1] = V(Bits<T>(state[states_ - 1]) & real_);
  }

  JAXRC_INLINE T read(const V* x, Size output) const {
    const V* weights = W_ + output * states_;
    V sums[4] = {};
    Size v = 0;
    for (; v + 4 <= states_; v += 4) {
      JAXRC_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += weights[v + i] * x[v + i];
    }
    if (v) sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; v < states_; ++v) sums[0] += weights[v] * x[v];
    return total<T>(sums[0]) + net_.intercept[output];
  }

  const Network<T>& net_;
  Size neurons_, states_;  // In vectors.
  Links<T> links_;
  Columns<T> A_, B_, E_;
  Buffer<V> bias_, leak_, e_, W_;
  Bits<T> real_;
};

}  // namespace jaxrc::JAXRC_SET
