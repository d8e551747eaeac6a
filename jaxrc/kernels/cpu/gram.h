// The sums of a ridge regression: rows are centred, split and packed once, then multiplied in
// tiles.
#pragma once

#include <cmath>

#include "pool.h"
#include "vector.h"

namespace jaxrc::JAXRC_SET {

template <class T>
class Gram {
 public:
  explicit Gram(const Sums<T>& sums)
      : sums_(sums),
        features_(ceil_div(sums.features, W)),
        strong_(ceil_div(sums.strong, W)),
        directions_(strong_ * sums.features),
        transposed_(features_ * sums.strong),
        guess_(sums.outputs * strong_) {
    for (Size i = 0; i < sums.strong * sums.outputs; ++i) {
      guess_[i % sums.outputs * strong_ + i / sums.outputs / W][i / sums.outputs % W] =
          sums.guess[i];
    }
    for (Size i = 0; i < sums.features; ++i) {
      for (Size k = 0; k < sums.strong; ++k) {
        const T value = sums.directions[i * sums.strong + k];
        directions_[k / W * sums.features + i][k % W] = value;
        transposed_[i / W * sums.strong + k][i % W] = -value;
      }
    }
    for (Size panel = 0; panel < Size(sums.panels.size()); ++panel) {
      for (Size first = 0; first < sums.panels[panel]; first += W) {
        strips_.push_back({panel, first, std::min<Size>(W, sums.panels[panel] - first)});
      }
    }
    head_ = ceil_div(sums.panels[0], W);
    // Packed rows fill about half of a second-level cache, or as many as a tile needs at least.
    const Size fitting = std::max<Size>(kPackedBytes / (kBytes * strips_.size()), 4 * kDepth);
    const Size rounds = ceil_div(std::max<Size>(sums.count, 1), fitting);
    capacity_ = round_up(ceil_div(sums.count, rounds), kPiece);
    packed_ = Buffer<V>(strips_.size() * stride());
  }

  void run() {
    const Size strips = strips_.size(), panels = sums_.panels.size();
    for (Size i = 0; i < panels; ++i) {
      for (Size j = i; j < panels; ++j)
        std::fill_n(block(i, j), sums_.panels[i] * sums_.panels[j], 0);
    }
    const std::vector<Size> used = sums_.used();
    const Size side = strips > 4 * kSide ? kSide : 3, squares = ceil_div(strips, side);
    for (Size first = 0; first < Size(used.size()); first += capacity_) {
      const Size rows = std::min<Size>(capacity_, used.size() - first);
      const bool shared = rows * strips * strips >= 1 << 15;
      const auto pack_piece = [&](Size piece) {
        const Size at = piece * kPiece;
        pack(&used[first + at], std::min(kPiece, rows - at), at);
      };
      parallel_for(ceil_div(rows, kPiece), pack_piece, shared);
      const auto square = [&](Size task) {
        const Size i = task / squares * side, j = task % squares * side;
        if (i <= j) multiply(i, std::min(i + side, strips), j, std::min(j + side, strips), rows);
      };
      parallel_for(squares * squares, square, shared);
    }
    parallel_for(panels, [&](Size i) { mirror(block(i, i), sums_.panels[i]); }, panels > 2);
  }

 private:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>;
  // A tile in registers is R numbers by 3 vectors, and sums kDepth rows before it is added to a
  // block.
  static constexpr int R = std::min(W, kRegisters / 4);
  static constexpr Size kDepth = 128, kPiece = 64, kSide = 12 * 64 / kBytes, kPackedBytes = 1 << 20;

  // One vector's channels.
  struct Strip {
    Size panel, first, count;
  };

  Size stride() const { return capacity_ + 64 / kBytes; }

  T* block(Size i, Size j) const {
    return sums_.blocks[i * sums_.panels.size() - i * (i - 1) / 2 + (j - i)];
  }

  // Writes the channels of these rows into the strips, from row `at` of each.
  void pack(const Size* rows, Size count, Size at) const {
    const Size n = sums_.features, outputs = sums_.outputs;
    V* z = packed_ + head_ * stride() + at;
    T roots[kPiece];
    const T* x[kPiece];
    for (Size r = 0; r < count; ++r) {
      roots[r] = std::sqrt(sums_.weight[rows[r]]), x[r] = sums_.x + rows[r] * n;
    }
    // Eight rows at a time are read in order, and written in runs.
    for (Size first = 0, apart = stride(); first < count; first += 8) {
      for (Size i = 0; i < n; i += W) {
        const V origin = load(sums_.x_origin + i, n - i);
        for (Size r = first; r < std::min(first + 8, count); ++r) {
          z[i / W * apart + r] = roots[r] * (load(x[r] + i, n - i) - origin);
        }
      }
    }
    // Rows beyond `count` hold what an earlier round left, and their results are never read.
    const Size tall = round_up(count, R);
    Buffer<V> p(tall * strong_);
    for (Size v = 0; v < strong_; v += 3) {
      with_constant<3>(strong_ - v, [&](auto some) { project<some>(z, tall, v, p); });
    }
    const T* numbers = reinterpret_cast<const T*>(p.data());
    for (Size v = 0; v < features_; v += 3) {
      with_constant<3>(features_ - v, [&](auto some) { remove<some>(numbers, tall, v, z); });
    }
    Buffer<V> head(count * head_ + 1);
    for (Size r = 0; r < count; ++r) {
      T* channels = reinterpret_cast<T*>(head + r * head_);
      channels[0] = roots[r];
      for (Size j = 0; j < outputs; ++j) {
        V guessed{};
        for (Size v = 0; v < strong_; ++v) guessed += p[r * strong_ + v] * guess_[j * strong_ + v];
        const T y = (sums_.y[rows[r] * outputs + j] - sums_.y_origin[j]) / sums_.y_scale[j];
        channels[1 + j] = roots[r] * y - total<T>(guessed);
      }
      // What spills into the next row is overwritten by it, or lands in padding.
      for (Size v = 0; v < strong_; ++v) store(channels + 1 + outputs + v * W, p[r * strong_ + v]);
    }
    for (Size v = 0; v < head_; ++v) {
      for (Size r = 0; r < count; ++r) packed_[v * stride() + at + r] = head[r * head_ + v];
    }
  }

  // N vectors of p = x directions, from vector `first`.
  template <int N>
  void project(const V* x, Size rows, Size first, V* p) const {
    const Size n = sums_.features, slice = kDepth / W;
    for (Size from = 0; from < features_; from += slice) {
      for (Size r = 0; r < rows; r += R) {
        V sums[R][N] = {};
        for (Size v = from; v < std::min(from + slice, features_); ++v) {
          const Strided<T> part{reinterpret_cast<const T*>(x + v * stride() + r), W, 1};
          const Size depth = std::min<Size>(W, n - v * W);
          multiply_add(sums, part, R, directions_ + first * n + v * W, depth, 1, n);
        }
        JAXRC_UNROLL
        for (int j = 0; j < R * N; ++j)
          p[(r + j / N) * strong_ + first + j % N] += sums[j / N][j % N];
      }
    }
  }

  // N vectors of z = x - p directions', from vector `first`.
  template <int N>
  void remove(const T* p, Size rows, Size first, V* z) const {
    const Size strong = sums_.strong;
    for (Size r = 0; r < rows; r += R) {
      V sums[R][N] = {};
      const Strided<T> part{p + r * strong_ * W, strong_ * W, 1};
      multiply_add(sums, part, R, transposed_ + first * strong, strong, 1, strong);
      JAXRC_UNROLL
      for (int j = 0; j < R * N; ++j)
        z[(first + j % N) * stride() + r + j / N] += sums[j / N][j % N];
    }
  }

  // Adds the products of the strips from `top` to `bottom` with those from `left` to `right`.
  void multiply(Size top, Size bottom, Size left, Size right, Size rows) const {
    for (Size first = 0; first < rows; first += kDepth) {
      for (Size j = left; j < right; j += 3) {
        for (Size i = top; i < std::min(bottom, j + 3); ++i) {
          const Size from = std::max(i, j), count = std::min(j + 3, right) - from;
          with_constant<3>(count, [&](auto some) {
            tiles<some>(i, from, first, std::min(kDepth, rows - first));
          });
        }
      }
    }
  }

  template <int N>
  void tiles(Size i, Size j, Size first, Size depth) const {
    const Strip& own = strips_[i];
    for (Size r = 0; r < own.count; r += R) {
      T* corners[N];
      Size widths[N];
      for (int v = 0; v < N; ++v) {
        const Strip& other = strips_[j + v];
        widths[v] = sums_.panels[other.panel];
        corners[v] = block(own.panel, other.panel) + (own.first + r) * widths[v] + other.first;
        for (Size k = 0; k < std::min<Size>(R, own.count - r); ++k) {
          __builtin_prefetch(corners[v] + k * widths[v], 1, 2);
        }
      }
      V sums[R][N] = {};
      const Strided<T> part{reinterpret_cast<const T*>(packed_ + i * stride() + first) + r, 1, W};
      multiply_add(sums, part, R, packed_ + j * stride() + first, depth, 1, stride());
      JAXRC_UNROLL
      for (int k = 0; k < R * N; ++k) {
        if (r + k / N >= own.count) continue;
        T* to = corners[k % N] + k / N * widths[k % N];
        const Size count = strips_[j + k % N].count;
        store(to, load(to, count) + sums[k / N][k % N], count);
      }
    }
  }

  static void mirror(T* square, Size size) {
    for (Size first = 0; first < size; first += 16) {
      for (Size i = first + 1; i < size; ++i) {
        for (Size j = first; j < std::min(first + 16, i); ++j)
          square[i * size + j] = square[j * size + i];
      }
    }
  }

  const Sums<T>& sums_;
  Size features_, strong_, head_, capacity_;  // The first three are in vectors.
  Buffer<V> directions_, transposed_, guess_, packed_;
  std::vector<Strip> strips_;
};

template <class T>
void sum(const Sums<T>& sums) {
  Gram<T>(sums).run();
}

}  // namespace jaxrc::JAXRC_SET
