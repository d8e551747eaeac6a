// Activations and their slopes, to a few units in the last place. NaN stays NaN.
#pragma once

#include "vector.h"

namespace jaxrc::JAXRC_SET {

// exp(x) = power (1 + rest), where `power` is a power of two and `rest` is small.
template <class T>
struct Exponential {
  Vec<T> power, rest;

  // For x that is not positive. The power is zero where it would be denormal.
  JAXRC_INLINE explicit Exponential(Vec<T> x) {
    constexpr bool single = sizeof(T) == 4;
    constexpr int digits = single ? 23 : 52, excess = single ? 127 : 1023, terms = single ? 7 : 13;
    // Adding this rounds to a whole number, and leaves it in the lowest bits.
    constexpr T rounder = T(1.5) * (int64_t{1} << digits) + excess;
    // The logarithm of two, in a part whose multiples are exact and a remainder.
    constexpr T coarse = 0.693145751953125, fine = 1.42860682030941723212e-6;
    x = larger(splat<T>(-excess * coarse), x);
    const Vec<T> shifted = x * T(1.4426950408889634) + rounder, whole = shifted - rounder;
    const Vec<T> r = x - whole * coarse - whole * fine;
    power = Vec<T>(Vec<std::conditional_t<single, uint32_t, uint64_t>>(shifted) << digits);
    Vec<T> series = splat<T>(1 / factorial(terms));
    JAXRC_UNROLL
    for (int k = terms - 1; k > 1; --k) series = series * r + T(1 / factorial(k));
    rest = series * (r * r) + r;
  }

  static constexpr double factorial(int k) {
    double product = 1;
    for (int i = 2; i <= k; ++i) product *= i;
    return product;
  }
  JAXRC_INLINE Vec<T> value() const { return power * rest + power; }
  JAXRC_INLINE Vec<T> minus_one() const { return power * rest + (power - 1); }
};

#ifdef __FP_FAST_FMAF
// A minimax ratio of polynomials on [0, 9], with a relative error of 2.2e-8 before rounding.
// Without fused multiply-adds it rounds too much.
JAXRC_INLINE Vec<float> tanh_of(Vec<float> x, float) {
  x = larger(splat(-9.f), smaller(splat(9.f), x));
  const Vec<float> s = x * x;
  const auto above = ((1.338429486e-8f * s + 2.063582546e-5f) * s + 3.497457872e-3f) * s;
  const auto below = ((7.79025084e-7f * s + 3.28851766e-4f) * s + 2.588436169e-2f) * s;
  const auto ratio =
      quotient((above + 0.1338268744f) * (s * x) + x, (below + 0.4671600868f) * s + 1);
  return larger(splat(-1.f), smaller(splat(1.f), ratio));
}
#endif

template <class T>
JAXRC_INLINE Vec<T> tanh_of(Vec<T> x, T) {
  const Bits<T> sign = Bits<T>(splat<T>(-0.0));
  const Vec<T> m = Exponential<T>(2 * Vec<T>(Bits<T>(x) | sign)).minus_one();
  return Vec<T>((Bits<T>(m / (m + 2)) & ~sign) | (Bits<T>(x) & sign));
}

template <class T, class Value, class Slope>
JAXRC_INLINE void map(Vec<T>* x, Vec<T>* slopes, Size count, Value value, Slope slope) {
  if (!slopes) {
    for (Size i = 0; i < count; ++i) x[i] = value(x[i]);
    return;
  }
  for (Size i = 0; i < count; ++i) {
    const Vec<T> before = x[i];
    x[i] = value(before), slopes[i] = slope(before, x[i]);
  }
}

// Replaces x by f(x). At a kink, the slope is the one that JAX takes.
template <class T>
void activate(Activation kind, Vec<T>* x, Size count, Vec<T>* slopes = nullptr) {
  using V = Vec<T>;
  const V zero{}, one = splat<T>(1);
  const auto by = [&](auto value, auto slope) { map<T>(x, slopes, count, value, slope); };
  switch (kind) {
    case Activation::tanh:
      return by([](V a) { return tanh_of(a, T{}); }, [](V, V h) { return (1 - h) * (1 + h); });
    case Activation::sigmoid:
      return by(
          [=](V a) {
            const V small = Exponential<T>(-absolute(a)).value();
            return (a < 0 ? small : one) / (1 + small);
          },
          [](V, V h) { return h * (1 - h); });
    case Activation::relu:
      return by([=](V a) { return larger(zero, a); }, [=](V a, V) { return a > 0 ? one : zero; });
    case Activation::leaky_relu:
      return by([](V a) { return a >= 0 ? a : T(0.01) * a; },
                [=](V a, V) { return a >= 0 ? one : splat<T>(0.01); });
    case Activation::hard_tanh:
      return by([=](V a) { return larger(-one, smaller(one, a)); },
                [=](V a, V) { return absolute(a) > 1 ? zero : one; });
    case Activation::elu:
      return by([=](V a) { return a > 0 ? a : Exponential<T>(smaller(zero, a)).minus_one(); },
                [=](V a, V h) { return a > 0 ? one : h + 1; });
    default:
      return by([](V a) { return a; }, [=](V, V) { return one; });
  }
}

}  // namespace jaxrc::JAXRC_SET
