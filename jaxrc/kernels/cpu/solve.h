// The normal equations of a ridge regression, by a blocked Cholesky factorisation U'U.
//
// The matrix is held in bands of three vectors' columns, each down to the diagonal. The right-hand
// sides and the probes follow as further bands, so the factorisation also solves U' for them.
#pragma once

#include <cmath>

#include "pool.h"
#include "vector.h"

namespace jaxrc::JAXRC_SET {

template <class T>
class Cholesky {
 public:
  explicit Cholesky(const Equations<T>& system)
      : system_(system),
        size_(system.strong + system.features),
        square_(ceil_div(size_, kBand)),
        bands_(square_ + ceil_div(system.outputs + system.probes, kBand)),
        shared_(size_ > 700),
        factor_(offset(bands_)),
        inverses_(square_ * kBand) {}

  void solve() {
    const Size outputs = system_.outputs, tall = square_ * kBand;
    fill();
    factorise();
    T gain = 0;
    bool factored = true;
    for (Size i = 0; i < size_; ++i) {
      factored &= std::isfinite(at(i, i)) && at(i, i) > 0;
      for (Size j = 0; j < system_.probes; ++j) gain += std::pow(at(i, tall + outputs + j), 2);
    }
    *system_.gain = factored ? gain : 0, *system_.factored = factored;
    std::fill_n(system_.solution, size_ * outputs, T{0});
    if (factored) parallel_for(outputs, [&](Size output) { solve_for(output); }, shared_);
  }

 private:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, N = 3, R = std::min(W, kRegisters / 4);
  // A panel of rows is whole bands on every instruction set.
  static constexpr Size kBand = N * W, kPanel = 96;

  Size height(Size band) const { return std::min(band + 1, square_) * kBand; }

  Size offset(Size band) const {
    const Size rising = std::min(band, square_);
    return (rising * (rising + 1) / 2 + (band - rising) * square_) * kBand * N;
  }

  V* row(Size i, Size band) const { return factor_ + offset(band) + i * N; }
  T& at(Size i, Size j) const { return reinterpret_cast<T*>(row(i, j / kBand))[j % kBand]; }

  // Calls `visit(entries, stride, top, rows, left, columns)` for the part of each block that
  // belongs to the matrix.
  template <class Visit>
  void each_block(const Visit& visit) const {
    const std::vector<Size>& panels = system_.panels;
    const auto skipped = [&](std::size_t panel) { return panel ? 0 : 1 + system_.outputs; };
    Size top = 0;
    for (std::size_t i = 0, block = 0; i < panels.size(); top += panels[i] - skipped(i), ++i) {
      Size left = top;
      for (std::size_t j = i; j < panels.size(); left += panels[j] - skipped(j), ++j) {
        const T* entries = system_.blocks[block++] + skipped(i) * panels[j] + skipped(j);
        visit(entries, panels[j], top, panels[i] - skipped(i), left, panels[j] - skipped(j));
      }
    }
  }

  void fill() {
    // The matrix less the blocks and the penalty is -left' right, of low rank.
    const Size strong = system_.strong, rank = 1 + strong, tall = square_ * kBand;
    const Buffer<V> left(square_ * rank * N), right(square_ * rank * N);
    for (Size j = 0; j < size_; ++j) {
      T* a = reinterpret_cast<T*>(left + j / kBand * rank * N) + j % kBand;
      T* b = reinterpret_cast<T*>(right + j / kBand * rank * N) + j % kBand;
      *b = system_.means[j], *a = system_.count * *b;
      for (Size k = 1; j >= strong && k < rank; ++k) {
        b[k * kBand] = system_.directions[(j - strong) * strong + k - 1];
        a[k * kBand] = -system_.pin * b[k * kBand];
      }
      for (Size k = 0; k < system_.outputs; ++k)
        at(j, tall + k) = system_.right[j * system_.outputs + k];
      for (Size k = 0; k < system_.probes; ++k)
        at(j, tall + system_.outputs + k) = system_.probe[j * system_.probes + k];
    }
    const auto fill_band = [&](Size band) {
      const Size first = band * kBand, end = first + kBand;
      each_block([&](const T* entries, Size stride, Size top, Size rows, Size from, Size columns) {
        const Size j = std::max(first, from), count = std::min(end, from + columns) - j;
        for (Size i = top; count > 0 && i < std::min(end, top + rows); ++i)
          std::copy_n(entries + (i - top) * stride + j - from, count, &at(i, j));
      });
      for (Size i = 0; i < end; i += R) {
        const T* a = reinterpret_cast<const T*>(left + i / kBand * rank * N) + i % kBand;
        subtract(row(i, band), a, right + band * rank * N, rank);
      }
      for (Size i = first; i < end; ++i) at(i, i) += i < size_ ? system_.penalty : 1;
    };
    parallel_for(square_, fill_band, shared_);
  }

  // Takes a' b, for `depth` rows of two bands, from R rows of a band.
  static void subtract(V* tile, const T* a, const V* b, Size depth) {
    V sums[R][N] = {};
    multiply_add<R, N, T>(sums, {a, 1, kBand}, R, b, depth);
    JAXRC_UNROLL
    for (int k = 0; k < R * N; ++k) tile[k] -= sums[k / N][k % N];
  }

  void factorise() {
    for (Size top = 0; top < square_ * kBand; top += kPanel) {
      const Size bottom = std::min(top + kPanel, square_ * kBand), next = bottom / kBand;
      for (Size band = top / kBand; band < next; ++band) eliminate(top, height(band), band);
      const auto beside = [&](Size task) { eliminate(top, bottom, next + task); };
      parallel_for(bands_ - next, beside, shared_);
      // The tallest bands go first.
      const auto below = [&](Size task) {
        const Size band = bands_ - 1 - task;
        for (Size i = bottom; i < height(band); i += R)
          subtract(row(i, band), &at(top, i), row(top, band), bottom - top);
      };
      parallel_for(bands_ - next, below, shared_);
    }
  }

  // Finishes these rows of a band, from which the rows above `top` have been taken.
  void eliminate(Size top, Size bottom, Size band) {
    for (Size i = top; i < bottom; i += R) {
      V* tile = row(i, band);
      subtract(tile, &at(top, i), row(top, band), i - top);
      const T* corner = &at(i, i);
      for (int r = 0; r < R; ++r) {
        V own[N];
        std::copy_n(tile + r * N, N, own);
        for (int q = 0; q < r; ++q) {
          JAXRC_UNROLL
          for (int v = 0; v < N; ++v) own[v] -= corner[q * kBand + r] * tile[q * N + v];
        }
        if (i / kBand == band) {
          T* entries = reinterpret_cast<T*>(own);
          inverses_[i + r] = 1 / std::sqrt(entries[(i + r) % kBand]);
          std::fill_n(entries, (i + r) % kBand, T{0});
        }
        JAXRC_UNROLL
        for (int v = 0; v < N; ++v) tile[r * N + v] = own[v] * inverses_[i + r];
      }
    }
  }

  void solve_for(Size output) const {
    const Size outputs = system_.outputs;
    const Buffer<T> w(square_ * kBand), correction(square_ * kBand);
    for (Size i = 0; i < size_; ++i) w[i] = at(i, square_ * kBand + output);
    divide(w);
    // In float32 the factor rounds more than the sums do, and one correction takes that back.
    if constexpr (sizeof(T) == 4) {
      multiply(w, correction);
      for (Size i = 0; i < size_; ++i)
        correction[i] = system_.right[i * outputs + output] - correction[i];
      divide_by_transpose(correction);
      divide(correction);
    }
    for (Size i = 0; i < size_; ++i) system_.solution[i * outputs + output] = w[i] + correction[i];
  }

  // Solves U in place, from the last band to the first.
  void divide(T* w) const {
    const Buffer<V> sums(square_ * kBand);
    for (Size band = square_ - 1; band >= 0; --band) {
      const Size first = band * kBand;
      for (Size i = first + kBand - 1; i >= first; --i) {
        const T* entries = &at(i, first);
        T rest = total<T>(sums[i]);
        for (Size j = i - first + 1; j < kBand; ++j) rest += entries[j] * w[first + j];
        w[i] = (w[i] - rest) * inverses_[i];
      }
      const V* column = row(0, band);
      const V known[N] = {load(w + first), load(w + first + W), load(w + first + 2 * W)};
      for (Size i = 0; i < first; ++i, column += N)
        sums[i] += column[0] * known[0] + column[1] * known[1] + column[2] * known[2];
    }
  }

  // Solves U' in place.
  void divide_by_transpose(T* w) const {
    for (Size band = 0; band < square_; ++band) {
      const Size first = band * kBand;
      V sums[1][N] = {};
      multiply_add<1, N, T>(sums, {w, 0, 1}, 1, row(0, band), first);
      for (Size i = first; i < first + kBand; ++i) {
        w[i] = (w[i] - sums[0][i % kBand / W][i % W]) * inverses_[i];
        for (int v = 0; v < N; ++v) sums[0][v] += w[i] * row(i, band)[v];
      }
    }
  }

  // Adds the matrix times w, from the parts that it was made of.
  void multiply(const T* w, T* product) const {
    each_block([&](const T* entries, Size stride, Size top, Size rows, Size left, Size columns) {
      const Buffer<V> mirrored(ceil_div(columns, W));
      for (Size i = 0; i < rows; ++i) {
        V sums{};
        const T own = w[top + i];
        for (Size j = 0; j < columns; j += W) {
          const V part = load(entries + i * stride + j, columns - j);
          sums += part * load(w + left + j, columns - j), mirrored[j / W] += part * own;
        }
        product[top + i] += total<T>(sums);
      }
      for (Size j = 0; left != top && j < columns; ++j) product[left + j] += mirrored[j / W][j % W];
    });
    const Size strong = system_.strong;
    double mean = 0;
    for (Size i = 0; i < size_; ++i) mean += double(system_.means[i]) * w[i];
    for (Size i = 0; i < size_; ++i)
      product[i] += system_.penalty * w[i] - system_.count * system_.means[i] * mean;
    const Buffer<V> along(ceil_div(strong, W));
    const auto direction = [&](Size i, Size k) {
      return load(system_.directions + (i - strong) * strong + k, strong - k);
    };
    for (Size i = strong; i < size_; ++i) {
      for (Size k = 0; k < strong; k += W) along[k / W] += direction(i, k) * w[i];
    }
    for (Size i = strong; i < size_; ++i) {
      V sums{};
      for (Size k = 0; k < strong; k += W) sums += direction(i, k) * along[k / W];
      product[i] += system_.pin * total<T>(sums);
    }
  }

  const Equations<T>& system_;
  const Size size_, square_, bands_;  // `square_` of the bands hold the matrix.
  const bool shared_;
  Buffer<V> factor_;
  Buffer<T> inverses_;  // Of the factor's diagonal.
};

template <class T>
void solve(const Equations<T>& system) {
  Cholesky<T>(system).solve();
}

}  // namespace jaxrc::JAXRC_SET
