// The product of a sparse matrix and one vector.
#pragma once

#include "vector.h"

namespace jaxrc::JAXRC_SET {

// By plain loads, since on many processors the instruction for this is slower.
template <class T, int... I>
JAXRC_INLINE Vec<T> gather(const T* x, const int32_t* at, std::integer_sequence<int, I...>) {
  uint64_t pairs[sizeof...(I) / 2];
  std::memcpy(pairs, at, sizeof pairs);
  constexpr bool little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
  return Vec<T>{x[uint32_t(pairs[I / 2] >> (I % 2 == little ? 32 : 0))]...};
}

#ifdef __AVX512F__
// Four numbers at a time, or GCC would load every index first and run out of registers.
template <int... I>
JAXRC_INLINE Vec<float> gather(const float* x, const int32_t* at,
                               std::integer_sequence<int, I...>) {
  __m128 parts[4];
  JAXRC_UNROLL
  for (int i = 0; i < 4; ++i) {
    uint64_t a, b;
    std::memcpy(&a, at + 4 * i, 8), std::memcpy(&b, at + 4 * i + 2, 8);
    parts[i] = __m128{x[uint32_t(a)], x[a >> 32], x[uint32_t(b)], x[b >> 32]};
    asm volatile("" : "+v"(parts[i])::"memory");
  }
  const __m512 low = _mm512_castps256_ps512(_mm256_set_m128(parts[1], parts[0]));
  return _mm512_insertf32x8(low, _mm256_set_m128(parts[3], parts[2]), 1);
}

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
#elif defined(__AVX2__)
// A broadcast is a bare load, and blends have more ports than insertions.
template <int... I>
JAXRC_INLINE Vec<float> gather(const float* x, const int32_t* at,
                               std::integer_sequence<int, I...>) {
  __m256 parts[4];
  JAXRC_UNROLL
  for (int i = 0; i < 4; ++i) {
    uint64_t pair;
    std::memcpy(&pair, at + 2 * i, 8);
    parts[i] = _mm256_blend_ps(splat(x[uint32_t(pair)]), splat(x[pair >> 32]), 0xaa);
  }
  return _mm256_blend_ps(_mm256_blend_ps(parts[0], parts[1], 0xcc),
                         _mm256_blend_ps(parts[2], parts[3], 0xcc), 0xf0);
}
#endif

template <class T>
class Links {
 public:
  using V = Vec<T>;
  // A state has room for at least this many numbers.
  static constexpr Size kSelected = 256;

  // For a run of many steps the links are copied to whole cache lines, if they are few
  // enough for a cache. Otherwise only those of a last, partial vector are.
  Links(const Network<T>& net, Size steps) : net_(net) {
    const Size n = net.neurons, degree = net.degree, vectors = ceil_div(n, W);
    packed_ = steps >= 32 && n * degree <= 1 << 20 ? 0 : n / W;
    indices_ = Buffer<int32_t>((vectors - packed_) * degree * W);
    values_ = Buffer<T>((vectors - packed_) * degree * W);
    diagonal_ = degree > 0 && n == net.states;
    for (Size k = 0; k < degree; ++k) {
      const int32_t* at = net.indices + k * n;
      for (Size v = packed_; v < vectors; ++v) {
        const Size to = (k * (vectors - packed_) + v - packed_) * W,
                   count = std::min<Size>(W, n - v * W);
        std::copy_n(at + v * W, count, indices_ + to);
        std::copy_n(net.A + k * n + v * W, count, values_ + to);
      }
      for (Size i = 1; diagonal_ && i < n; ++i) {
        diagonal_ = at[i] == (at[i - 1] + 1 == n ? 0 : at[i - 1] + 1);
      }
    }
  }

  // Whether each link is a wrapped diagonal. Then x must be followed by a copy of itself.
  bool diagonal() const { return diagonal_; }

  // out[v] = start[v] + (matrix x)[v], for the vectors from `first` to `last`.
  JAXRC_INLINE void apply(const V* state, const V* start, V* out, Size first, Size last) const {
    const T* x = reinterpret_cast<const T*>(state);
    if (diagonal_) {
      const auto in_a_row = [x, at = net_.indices](Size link, Size i, int j, auto) {
        const T* from = x + i + at[link];
        asm("" : "+r"(from));  // Neighbouring vectors then share this register.
        return load(from + j * W);
      };
      return sum<8>(start, out, first, last, in_a_row);
    }
#ifdef __AVX512F__
    if constexpr (sizeof(T) == 4) {
      const auto selecting = [&](auto pairs) {
        const auto read = [=](Size, Size, int, auto at) { return select<pairs>(state, load(at)); };
        sum<1>(start, out, first, last, read);
      };
      if (net_.states <= 128) return selecting(std::integral_constant<int, 4>{});
      if (net_.states <= kSelected) return selecting(std::integral_constant<int, 8>{});
    }
#endif
    sum<1>(start, out, first, last,
           [x](Size, Size, int, auto at) { return gather(x, at, kEntries<T>); });
  }

 private:
  static constexpr int W = kWidth<T>;

  // `read` gets where a link's indices begin, the first neuron, which of up to N vectors
  // after it is meant, and that one's indices.
  template <int N, class Read>
  __attribute__((noinline)) void sum(const V* start, V* out, Size first, Size last,
                                     Read read) const {
    const Size n = net_.neurons, degree = net_.degree, copied = packed_;
    const auto part = [=](Size v, Size end, const int32_t* at, const T* values, Size next) {
      while (v < end) {
        with_constant<N>(end - v, [&](auto constant) __attribute__((always_inline)) {
          constexpr int count = constant;
          V own[count];
          JAXRC_UNROLL
          for (int j = 0; j < count; ++j) own[j] = start[v + j];
          for (Size k = 0; k < degree; ++k) {
            JAXRC_UNROLL
            for (int j = 0; j < count; ++j) {
              own[j] +=
                  load(values + k * next + j * W) * read(k * n, v * W, j, at + k * next + j * W);
            }
          }
          JAXRC_UNROLL
          for (int j = 0; j < count; ++j) out[v + j] = own[j];
          v += count, at += count * W, values += count * W;
        });
      }
    };
    part(first, std::min(last, copied), net_.indices + first * W, net_.A + first * W, n);
    const Size from = std::max(first, copied), offset = (from - copied) * W;
    part(from, last, indices_ + offset, values_ + offset, (ceil_div(n, W) - copied) * W);
  }

  const Network<T>& net_;
  Size packed_;  // The first vector whose links are copied.
  Buffer<int32_t> indices_;
  Buffer<T> values_;
  bool diagonal_;
};

}  // namespace jaxrc::JAXRC_SET
