// The coordinates in which a ridge regression is summed, from a sample of rows.
//
// `readouts/_ridge.py` explains them. The solution does not depend on them, so this need not find
// the same ones; only the directions must be orthonormal.
#pragma once

#include <cmath>
#include <random>

#include "pool.h"
#include "vector.h"

namespace jaxrc::JAXRC_SET {

// Its rows are padded with zeros to whole vectors.
template <class T>
struct Matrix {
  static constexpr int W = kWidth<T>;

  Matrix(Size rows, Size columns)
      : rows(rows), columns(columns), vectors(ceil_div(columns, W)), data(rows * vectors) {}

  Vec<T>* row(Size i) const { return data + i * vectors; }
  T& operator()(Size i, Size j) const { return reinterpret_cast<T*>(row(i))[j]; }

  Matrix transposed() const {
    Matrix result(columns, rows);
    for (Size i = 0; i < rows; ++i) {
      for (Size j = 0; j < columns; ++j) result(j, i) = (*this)(i, j);
    }
    return result;
  }

  Matrix operator*(const Matrix& b) const {
    constexpr int R = kRegisters / 4, N = 2, kDepth = 256;
    Matrix result(rows, b.columns);
    const auto band = [&](Size task) {
      // A strip of b is copied to lie together in the cache.
      Vec<T> strip[kDepth * N] = {};
      const Size first = task * N, count = std::min<Size>(N, b.vectors - first);
      for (Size k = 0; k < columns; k += kDepth) {
        const Size depth = std::min<Size>(kDepth, columns - k);
        for (Size j = 0; j < depth; ++j) std::copy_n(b.row(k + j) + first, count, strip + j * N);
        for (Size i = 0; i < rows; i += R) {
          Vec<T> sums[R][N] = {};
          multiply_add<R, N, T>(sums, {&(*this)(i, k), vectors * W, 1}, rows - i, strip, depth);
          JAXRC_UNROLL
          for (int j = 0; j < R * N; ++j) {
            if (i + j / N < rows && j % N < count)
              result.row(i + j / N)[first + j % N] += sums[j / N][j % N];
          }
        }
      }
    };
    parallel_for(ceil_div(b.vectors, N), band, rows * columns * b.vectors >= 1 << 19);
    return result;
  }

  T dot(Size i, Size j) const {
    Vec<T> sums[2] = {};
    const Vec<T>*a = row(i), *b = row(j);
    for (Size v = 0; v + 1 < vectors; v += 2)
      sums[0] += a[v] * b[v], sums[1] += a[v + 1] * b[v + 1];
    if (vectors % 2) sums[0] += a[vectors - 1] * b[vectors - 1];
    return total<T>(sums[0] + sums[1]);
  }

  void randomize(Size i, std::minstd_rand& random) const {
    for (Size j = 0; j < columns; ++j) (*this)(i, j) = T(random() >> 7) / (1 << 23) - 1;
  }

  // Gram-Schmidt on the rows, twice over. Any rank will do.
  void orthonormalize(std::minstd_rand& random) const {
    for (Size i = 0; i < rows; ++i) {
      Vec<T>* own = row(i);
      normalize(i, random);
      for (int pass = 1; pass <= 32; ++pass) {
        for (Size j = 0; j < i; ++j) {
          const T share = dot(i, j);
          const Vec<T>* other = row(j);
          for (Size v = 0, end = vectors; v < end; ++v) own[v] -= share * other[v];
        }
        if (!(normalize(i, random) < T(0.7)) && pass % 2 == 0) break;
        // What is left of a row that shrinks twice is rounding, which may never leave the span.
        if (pass % 2 == 0) randomize(i, random);
      }
    }
  }

  // Gives the length that the row had. One of zeros gets a random direction.
  T normalize(Size i, std::minstd_rand& random) const {
    Vec<T> sizes{};
    for (Size v = 0; v < vectors; ++v) sizes += absolute(row(i)[v]);
    const T size = total<T>(sizes);
    if (size == 0) randomize(i, random);
    for (Size v = 0; size != 0 && v < vectors; ++v) row(i)[v] /= size;
    const T length = std::sqrt(dot(i, i));
    for (Size v = 0; v < vectors; ++v) row(i)[v] /= length;
    return size * length;
  }

  Size rows, columns, vectors;
  Buffer<Vec<T>> data;
};

// Writes the mean of these rows, and gives them less that. A constant column gets its own value.
template <class T>
Matrix<T> centred(const T* all, Size columns, const std::vector<Size>& rows, Size room, T* mean) {
  Matrix<T> result(room, columns);
  const Size count = rows.size();
  std::fill_n(mean, columns, T{0});
  for (Size j = 0; count && j < columns; j += kWidth<T>) {
    const auto entry = [&](Size i) { return load(all + rows[i] * columns + j, columns - j); };
    Vec<T> shift{};
    for (Size i = 1; i < count; ++i) shift += (entry(i) - entry(0)) * (T(1) / count);
    const Vec<T> middle = entry(0) + shift;
    store(mean + j, middle, columns - j);
    for (Size i = 0; i < count; ++i) result.row(i)[j / kWidth<T>] = entry(i) - middle;
  }
  return result;
}

// Solves (normal + damping) guess = right by a Cholesky factor. What is not finite becomes zero.
template <class T>
void solve_roughly(const Matrix<T>& normal, const Matrix<T>& right, T penalty, T* guess) {
  const Size n = normal.rows;
  std::vector<double> factor(n * n), w(n);
  double damping = penalty;
  for (Size i = 0; i < n; ++i) damping += 1e-4 * normal(i, i) / n;
  for (Size i = 0; i < n; ++i) {
    for (Size j = 0; j <= i; ++j) {
      double left = normal(i, j) + (i == j ? damping : 0);
      for (Size k = 0; k < j; ++k) left -= factor[i * n + k] * factor[j * n + k];
      factor[i * n + j] = i == j ? std::sqrt(left) : left / factor[j * n + j];
    }
  }
  for (Size output = 0; output < right.columns; ++output) {
    for (Size i = 0; i < n; ++i) {
      w[i] = right(i, output);
      for (Size k = 0; k < i; ++k) w[i] -= factor[i * n + k] * w[k];
      w[i] /= factor[i * n + i];
    }
    for (Size i = n - 1; i >= 0; --i) {
      w[i] /= factor[i * n + i];
      for (Size k = 0; k < i; ++k) w[k] -= factor[i * n + k] * w[i];
      guess[i * right.columns + output] = std::isfinite(T(w[i])) ? w[i] : 0;
    }
  }
}

template <class T>
void find_frame(const Rows<T>& rows, T penalty, const Frame<T>& frame) {
  std::vector<Size> used = rows.used(), sample;
  const Size strong = frame.strong, count = std::min<Size>(8 * strong, used.size());
  // One from each of `count` equal shares, at places that no period of the data can match.
  for (Size i = 0; i < count; ++i) {
    const Size first = i * used.size() / count, size = (i + 1) * used.size() / count - first;
    sample.push_back(used[first + Size(std::fmod(i * 0.6180339887498949, 1) * size)]);
  }
  const Size room = std::max(count, strong);
  const Matrix<T> x = centred(rows.x, rows.features, sample, room, frame.x_origin);
  const Matrix<T> y = centred(rows.y, rows.outputs, sample, room, frame.y_origin);
  for (Size j = 0; j < rows.outputs; ++j) {
    T spread = 0;
    for (Size i = 0; i < count; ++i) spread = std::max(spread, std::abs(y(i, j)));
    frame.y_scale[j] = spread > 0 ? spread : 1;
    for (Size i = 0; i < count; ++i) y(i, j) /= frame.y_scale[j];
  }

  // Two rounds of subspace iteration.
  std::minstd_rand random;
  Matrix<T> along(strong, room), directions(0, 0);
  for (Size i = 0; i < strong; ++i) along.randomize(i, random);
  for (int round = 0; round < 2; ++round) {
    if (round) along.orthonormalize(random);
    const Matrix<T> across = along * x;
    across.orthonormalize(random);
    directions = across.transposed();
    along = (x * directions).transposed();
  }
  for (Size i = 0; i < rows.features; ++i) {
    std::copy_n(&directions(i, 0), strong, frame.directions + i * strong);
  }
  solve_roughly(along * along.transposed(), along * y, penalty, frame.guess);
}

}  // namespace jaxrc::JAXRC_SET
