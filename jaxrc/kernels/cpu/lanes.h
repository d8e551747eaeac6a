// Many series or segments side by side. Each neuron holds N vectors, with one number for each lane.
#pragma once

#include "single.h"

namespace jaxrc::JAXRC_SET {

// Lane l is at row `first[l] + t` of a run's arrays, for `steps[l]` steps. After those it reads on
// from `first` of the arrays, below `end`, so that it stays driven, and writes nothing.
template <int L>
struct Places {
  Size first[L], steps[L], end;

  JAXRC_INLINE Size row(int lane, Size t) const {
    const Size at = first[lane] + t;
    return at < end ? at : at % end;
  }
};

template <class T, int N>
class Lanes {
 public:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, L = N * W;
  // The neurons whose sums are held in registers at once.
  static constexpr int R = N == 1 ? 8 : N == 2 ? 4 : kRegisters / 4;

  explicit Lanes(const Network<T>& net)
      : net(net),
        links_(ceil_div(net.neurons, R) * net.degree),
        drives_(round_up(net.neurons, R) * (1 + net.inputs)),
        rates_(2 * round_up(net.states, R)) {
    for (Size i = 0; i < round_up(net.neurons, R); ++i) {
      const Size own = std::min(i, net.neurons - 1);
      for (Size k = 0; k < net.degree; ++k) {
        const Size at = k * net.neurons + own;
        Link& link = links_[i / R * net.degree + k];
        link.bytes[i % R / 2] |= uint64_t(net.indices[at] * N * sizeof(V)) << (i % 2 * 32);
        link.values[i % R] = net.A[at];
      }
      T* drive = drives_ + i / R * R * (1 + net.inputs) + i % R;
      drive[0] = net.bias[own];
      for (Size j = 0; j < net.inputs; ++j) drive[(1 + j) * R] = net.B[own * net.inputs + j];
    }
    for (Size i = 0; i < net.states; ++i) rates_[2 * i] = 1 - leak(i), rates_[2 * i + 1] = leak(i);
  }

  // How many vectors hold this many neurons, with room for a last group of R and of W.
  static Size room(Size neurons) { return round_up(neurons, 16) * N; }

  // `next` from x and u. With `slopes`, it leaves f in h, its slopes there, and E f + e in g.
  void step(const V* x, const V* u, V* h, V* g, V* next, V* slopes = nullptr) const {
    const Size n = net.neurons, work = n * (net.degree ? 3 * net.degree : net.states) * N;
    const auto block = [&](Size b) {
      const Size first = b * kBlock, last = std::min(first + kBlock, n);
      // In the usual case one pass overlaps the wait for the links with the arithmetic of tanh.
      if (net.activation == Activation::tanh && !net.E && !net.linear && !slopes) {
        return preactivate(first, last, x, u, [=, rates = rates_.data()](Size j, V sum) {
          next[j] = rates[j / N * 2] * x[j] + rates[j / N * 2 + 1] * tanh_of(sum, T{});
        });
      }
      preactivate(first, last, x, u, [h](Size j, V sum) { h[j] = sum; });
      const Size bent = std::clamp(net.linear, first, last);
      if (slopes) std::fill(slopes + first * N, slopes + bent * N, splat<T>(1));
      activate<T>(net.activation, h + bent * N, (last - bent) * N,
                  slopes ? slopes + bent * N : nullptr);
      if (!net.E) blend(x, h, next, first, last);
    };
    parallel_for(ceil_div(n, kBlock), block, work >= kSharedStep);
    if (!net.E) return;
    product({net.E, n, 1}, net.states, n, h, net.e, g);
    blend(x, g, next, 0, net.states);
  }

  // out = matrix x + offset, or with `adds`, out += matrix x.
  static void product(Strided<T> matrix, Size rows, Size columns, const V* x, const T* offset,
                      V* out, bool adds = false) {
    for (Size i = 0; i < rows; i += R) {
      V sums[R][N] = {};
      const Strided<T> part{matrix.data + i * matrix.down, matrix.down, matrix.across};
      multiply_add(sums, part, rows - i, x, columns);
      JAXRC_UNROLL
      for (int j = 0; j < R * N; ++j) {
        const T constant = offset ? offset[std::min(i + j / N, rows - 1)] : 0;
        out[i * N + j] = sums[j / N][j % N] + (adds ? out[i * N + j] : splat(constant));
      }
    }
  }

  // `product`, for a matrix that may have few rows.
  static void read_out(Strided<T> matrix, Size p, Size s, const V* x, const T* offset, V* y) {
    if (p >= R / 2) return product(matrix, p, s, x, offset, y);
    for (Size j = 0; j < p; ++j) {
      const T* row = matrix.data + j * matrix.down;
      V sums[4][N] = {};
      Size i = 0;
      for (; i + 4 <= s; i += 4) {
        JAXRC_UNROLL
        for (int k = 0; k < 4 * N; ++k)
          sums[k / N][k % N] += row[(i + k / N) * matrix.across] * x[i * N + k];
      }
      for (; i < s; ++i) {
        JAXRC_UNROLL
        for (int v = 0; v < N; ++v) sums[0][v] += row[i * matrix.across] * x[i * N + v];
      }
      JAXRC_UNROLL
      for (int v = 0; v < N; ++v) {
        y[j * N + v] =
            (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]) + (offset ? offset[j] : 0);
      }
    }
  }

  // to[i] gets entry i of each lane's row, for i < count. A null row counts as zeros.
  static void read(const T* const (&rows)[L], Size count, V* to) {
    if (count < W) {
      for (int l = 0; l < L; ++l) {
        for (Size i = 0; i < count; ++i) to[i * N + l / W][l % W] = rows[l] ? rows[l][i] : 0;
      }
      return;
    }
    for (Size i = 0; i < count; i += W) {
      const Size at = std::min(i, count - W);
      for (int v = 0; v < N; ++v) {
        V square[W];
        JAXRC_UNROLL
        for (int l = 0; l < W; ++l) {
          square[l] = rows[v * W + l] ? load(rows[v * W + l] + at) : V{};
        }
        transpose<T>(square, kEntries<T>);
        JAXRC_UNROLL
        for (int k = 0; k < W; ++k) to[(at + k) * N + v] = square[k];
      }
    }
  }

  // The inverse of `read`, which skips null rows.
  static void write(const V* from, Size count, T* const (&rows)[L]) {
    if (count < W) {
      for (int l = 0; l < L; ++l) {
        for (Size i = 0; rows[l] && i < count; ++i) rows[l][i] = from[i * N + l / W][l % W];
      }
      return;
    }
    for (Size i = 0; i < count; i += W) {
      // A last, partial square moves back to overlap the one before.
      const Size at = std::min(i, count - W);
      for (int v = 0; v < N; ++v) {
        V square[W];
        JAXRC_UNROLL
        for (int k = 0; k < W; ++k) square[k] = from[(at + k) * N + v];
        transpose<T>(square, kEntries<T>);
        JAXRC_UNROLL
        for (int l = 0; l < W; ++l) {
          if (rows[v * W + l]) store(rows[v * W + l] + at, square[l]);
        }
      }
    }
  }

  static void spread(const T* values, Size count, V* to) {
    for (Size i = 0; i < count * N; ++i) to[i] = splat(values[i / N]);
  }

  JAXRC_INLINE T leak(Size state) const { return net.leak[net.leaks > 1 ? state : 0]; }

  const Network<T>& net;

 private:
  static constexpr Size kBlock = 64;

  // One link of each of R neurons.
  struct Link {
    // From the start of the state to the neurons that are read. Loads bound a step, so two share
    // one.
    uint64_t bytes[R / 2];
    T values[R];
  };

  // Gives `use` each vector of A x + B u + bias, for the neurons from `first` to `last`.
  template <class Use>
  JAXRC_INLINE void preactivate(Size first, Size last, const V* x, const V* u, Use use) const {
    const Size degree = net.degree, inputs = net.inputs, states = net.states;
    const T *drive = drives_ + first * (1 + inputs), *A = net.A;
    const Link* link = links_ + first / R * degree;
    for (Size i = first; i < last; i += R, drive += R * (1 + inputs)) {
      V sums[R][N];
      JAXRC_UNROLL
      for (int j = 0; j < R * N; ++j) sums[j / N][j % N] = splat(drive[j / N]);
      multiply_add<R, N, T>(sums, {drive + R, 1, R}, R, u, inputs);
      if (!degree) multiply_add<R, N, T>(sums, {A + i * states, states, 1}, last - i, x, states);
      for (const Link* end = link + degree; link < end; ++link) {
        JAXRC_UNROLL
        for (int r = 0; r < R; ++r) {
          const uint32_t bytes = link->bytes[r / 2] >> (r % 2 * 32);
          const V* from = reinterpret_cast<const V*>(reinterpret_cast<const char*>(x) + bytes);
          JAXRC_UNROLL
          for (int v = 0; v < N; ++v) sums[r][v] += link->values[r] * from[v];
        }
      }
      JAXRC_UNROLL
      for (int j = 0; j < R * N; ++j) use(i * N + j, sums[j / N][j % N]);
    }
  }

  JAXRC_INLINE void blend(const V* x, const V* update, V* next, Size first, Size last) const {
    const T* rates = rates_;
    for (Size i = first; i < last; ++i) {
      JAXRC_UNROLL
      for (int v = 0; v < N; ++v) {
        next[i * N + v] = rates[2 * i] * x[i * N + v] + rates[2 * i + 1] * update[i * N + v];
      }
    }
  }

  Buffer<Link> links_;
  Buffer<T> drives_;  // For R neurons at a time, the bias and then B.
  Buffer<T> rates_;   // 1 - leak and leak, for each state.
};

// One group of lanes on its way through a run: its state, and room for a step.
template <class T, int N>
class Group {
 public:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, L = N * W;

  Group(const Lanes<T, N>& lanes, const Run<T>& run, const Places<L>& places)
      : x(lanes.room(lanes.net.states)),
        y(lanes.room(lanes.net.outputs)),
        lanes_(lanes),
        run_(run),
        places_(places),
        next_(lanes.room(lanes.net.states)),
        u_(lanes.room(lanes.net.inputs + 1)),
        h_(lanes.room(lanes.net.neurons)),
        g_(lanes.room(lanes.net.E ? lanes.net.states : 0)) {}

  // Takes the steps from `first` to `last`, and writes their outputs if the run has any.
  void advance(Size first, Size last) {
    const Network<T>& net = lanes_.net;
    for (Size t = first; t < last; ++t) {
      take_inputs(t);
      lanes_.step(x, u_, h_, g_, next_);
      std::swap(x, next_);
      if (run_.outputs || run_.fed)
        lanes_.read_out({net.W, 1, net.outputs}, net.outputs, net.states, x, net.intercept, y);
      if (!run_.outputs) continue;
      T* rows[L];
      for (int l = 0; l < L; ++l) {
        rows[l] =
            t < places_.steps[l] ? run_.outputs + (places_.first[l] + t) * run_.width : nullptr;
      }
      lanes_.write(y, net.outputs, rows);
      if (!run_.shows_state) continue;
      for (T*& row : rows) row = row ? row + net.outputs : row;
      lanes_.write(x, net.states, rows);
    }
  }

  Buffer<V> x, y;

 private:
  void take_inputs(Size t) {
    const Network<T>& net = lanes_.net;
    const T* rows[L];
    for (int l = 0; l < L; ++l) rows[l] = run_.inputs + places_.row(l, t) * run_.columns;
    std::copy_n(y.data(), run_.fed * N, u_.data());
    lanes_.read(rows, run_.columns, u_ + run_.fed * N);
    for (Size j = 0; net.shift && j < net.inputs * N; ++j) {
      u_[j] = (u_[j] - net.shift[j / N]) / net.scale[j / N];
    }
    for (int l = 0; run_.restart && l < L; ++l) {
      if (!(rows[l][run_.columns - 1] > 0)) continue;
      for (Size i = 0; i < net.states; ++i) x[i * N + l / W][l % W] = run_.restart[i];
    }
  }

  const Lanes<T, N>& lanes_;
  const Run<T>& run_;
  Places<L> places_;
  Buffer<V> next_, u_, h_, g_;
};

// The places of the series from `first` on of a batch. Spare lanes repeat the first of them.
template <int L, class T>
Places<L> places_in_batch(const Run<T>& run, Size first, Size last) {
  Places<L> places;
  places.end = run.batch * run.rows;
  for (int l = 0; l < L; ++l) {
    places.first[l] = (first + l < last ? first + l : first) * run.rows;
    places.steps[l] = first + l < last ? run.count : 0;
  }
  return places;
}

// The rows of an array with one for each series, for `Lanes::read` and `Lanes::write`.
template <int L, class T>
struct SeriesRows {
  T* rows[L];

  SeriesRows(T* array, Size width, Size first, Size last, bool spare_repeats) {
    for (int l = 0; l < L; ++l) {
      const bool own = first + l < last;
      rows[l] = own || spare_repeats ? array + (own ? first + l : first) * width : nullptr;
    }
  }
};

}  // namespace jaxrc::JAXRC_SET
