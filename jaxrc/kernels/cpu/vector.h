// The widest vectors of the instruction set, by GCC's and Clang's extensions, and their products.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "problem.h"

#define JAXRC_INLINE inline __attribute__((always_inline))
#define JAXRC_UNROLL _Pragma("GCC unroll 32")

namespace jaxrc::JAXRC_SET {

#if defined(__AVX512F__)
constexpr int kBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kBytes = 16, kRegisters = 32;
#else
constexpr int kBytes = 16, kRegisters = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
// Integers as wide as T.
template <class T>
using Bits = Vec<std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;
template <class T>
constexpr int kWidth = kBytes / sizeof(T);

constexpr Size ceil_div(Size a, Size b) { return (a + b - 1) / b; }
constexpr Size round_up(Size a, Size b) { return ceil_div(a, b) * b; }

// Zeros, aligned to a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(Size size = 0) : data_(static_cast<T*>(zeros(size * sizeof(T)))) {}
  operator T*() const { return data_.get(); }
  T* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kLine{64};
  __attribute__((noinline)) static void* zeros(Size bytes) {
    return std::memset(operator new(bytes, kLine), 0, bytes);
  }
  struct Free {
    void operator()(T* data) const { operator delete(data, kLine); }
  };
  std::unique_ptr<T, Free> data_;
};

template <class T>
JAXRC_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
JAXRC_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
JAXRC_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

// The first `count` numbers, and zeros after them.
template <class T>
JAXRC_INLINE Vec<T> load(const T* from, Size count) {
  if (count >= kWidth<T>) return load(from);
#ifdef __AVX512F__
  return Vec<T>(_mm512_maskz_loadu_epi32((1 << count * sizeof(T) / 4) - 1, from));
#else
  Vec<T> v{};
  std::memcpy(&v, from, count * sizeof(T));
  return v;
#endif
}

template <class T>
JAXRC_INLINE void store(T* to, Vec<T> v, Size count) {
  if (count >= kWidth<T>) return store(to, v);
#ifdef __AVX512F__
  _mm512_mask_storeu_epi32(to, (1 << count * sizeof(T) / 4) - 1, __m512i(v));
#else
  std::memcpy(to, &v, count * sizeof(T));
#endif
}

template <class V>
JAXRC_INLINE V absolute(V v) {
  return v < 0 ? -v : v;
}

// The second if either is NaN.
template <class V>
JAXRC_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
JAXRC_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

// GCC would compare and blend.
#if defined(__AVX512F__)
JAXRC_INLINE Vec<float> larger(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_max_ps(0xffff, a, b);
}
JAXRC_INLINE Vec<float> smaller(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_min_ps(0xffff, a, b);
}
#elif defined(__AVX2__)
JAXRC_INLINE Vec<float> larger(Vec<float> a, Vec<float> b) { return _mm256_max_ps(a, b); }
JAXRC_INLINE Vec<float> smaller(Vec<float> a, Vec<float> b) { return _mm256_min_ps(a, b); }
#endif

// a / b, for b of ordinary size. A refined reciprocal is several times faster than a wide division.
JAXRC_INLINE Vec<float> quotient(Vec<float> a, Vec<float> b) {
#ifdef __AVX512F__
  const Vec<float> inverse = _mm512_maskz_rcp14_ps(0xffff, b), rough = a * inverse;
  return (a - rough * b) * inverse + rough;
#else
  return a / b;
#endif
}

// Entry i of the result is entry `I[i]` of a and b, end to end.
template <class T, int... I>
JAXRC_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Bits<T>{I...});
#endif
}

template <class T>
constexpr auto kEntries = std::make_integer_sequence<int, kWidth<T>>{};

template <class T, int Span = kWidth<T> / 2, int... I>
JAXRC_INLINE T total(Vec<T> v, std::integer_sequence<int, I...> entries) {
  v += shuffle<T, (I ^ Span)...>(v, v);
  if constexpr (Span > 1) return total<T, Span / 2>(v, entries);
  return v[0];
}

template <class T>
JAXRC_INLINE T total(Vec<T> v) {
  return total<T>(v, kEntries<T>);
}

// Transposes a square of vectors, by swapping ever smaller blocks across its diagonal.
template <class T, int Span = kWidth<T> / 2, int... I>
JAXRC_INLINE void transpose(Vec<T>* rows, std::integer_sequence<int, I...> entries) {
  constexpr int W = kWidth<T>;
  JAXRC_UNROLL
  for (int r = 0; r < W; ++r) {
    if (r & Span) continue;
    const Vec<T> a = rows[r], b = rows[r + Span];
    rows[r] = shuffle<T, (I & Span ? W + I - Span : I)...>(a, b);
    rows[r + Span] = shuffle<T, (I & Span ? W + I : I + Span)...>(a, b);
  }
  if constexpr (Span > 1) transpose<T, Span / 2>(rows, entries);
}

// Numbers that a product reads one at a time: entry (r, k) is `data[r * down + k * across]`.
template <class T>
struct Strided {
  const T* data;
  Size down, across;
};

// sums[r][v] += a(r, k) b[k * next + v * apart], over k < depth. Rows from `rows` on repeat the
// last.
template <int R, int N, class T>
JAXRC_INLINE void multiply_add(Vec<T> (&sums)[R][N], Strided<T> a, Size rows, const Vec<T>* b,
                               Size depth, Size next = N, Size apart = 1) {
  Size at[R];
  JAXRC_UNROLL
  for (int r = 0; r < R; ++r) at[r] = std::min<Size>(r, rows - 1) * a.down;
  for (Size k = 0; k < depth; ++k) {
    const T* column = a.data + k * a.across;
    Vec<T> factors[N];
    JAXRC_UNROLL
    for (int v = 0; v < N; ++v) factors[v] = b[k * next + v * apart];
    JAXRC_UNROLL
    for (int r = 0; r < R; ++r) {
      JAXRC_UNROLL
      for (int v = 0; v < N; ++v) sums[r][v] += column[at[r]] * factors[v];
    }
  }
}

// Calls `function` with `count`, which is from 1 to Most, as a constant.
template <int Most, class Function>
JAXRC_INLINE void with_constant(Size count, const Function& function) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, function);
  }
  function(std::integral_constant<int, Most>{});
}

}  // namespace jaxrc::JAXRC_SET
