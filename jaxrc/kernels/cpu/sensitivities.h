// Forward sensitivities of a recurrence to its parameters. The columns do not interact, so a few
// vectors of them go through all steps together, and stay in the cache.
#pragma once

#include "pool.h"
#include "vector.h"

namespace jaxrc::JAXRC_SET {

// Neighbouring columns of one unit, whose features are neighbours too.
struct ColumnRun {
  Size column, count, unit, feature;
};

template <class T, int N>
void propagate_columns(const Sensitivities<T>& given, Size window, const ColumnRun* runs) {
  using V = Vec<T>;
  constexpr int R = 4;
  const Size size = given.size, depth = given.depth, outputs = given.outputs;
  Buffer<V> now(size * N), next(size * N), sketch(given.rows * outputs * N);
  const Buffer<T> effects(size * N);
  const auto entries = [&](auto* array, Size rows, Size i, int v) {
    return array + (window * rows + i) * given.columns + runs[v].column;
  };
  for (Size j = 0; j < size * N; ++j) {
    now[j] = load(entries(given.start, size, j / N, j % N), runs[j % N].count);
    effects[j] = given.effects[j / N * given.units + runs[j % N].unit];
  }
  V gradient[N] = {};
  for (Size t = 0, row = 0; t < given.steps; ++t, row = row + 1 < given.rows ? row + 1 : 0) {
    const Size step = window * given.steps + t;
    V direct[N];
    JAXRC_UNROLL
    for (int v = 0; v < N; ++v) {
      direct[v] = given.slopes[step * given.units + runs[v].unit] *
                  load(given.values + step * given.features + runs[v].feature);
    }
    for (Size i = 0; i < size; i += R) {
      with_constant<R>(size - i, [&](auto constant) {
        constexpr int some = constant;
        V sums[some][N];
        JAXRC_UNROLL
        for (int j = 0; j < some * N; ++j) sums[j / N][j % N] = effects[i * N + j] * direct[j % N];
        const Strided<T> part{given.jacobians + (step * size + i) * depth, depth, 1};
        multiply_add<some, N, T>(sums, part, some, now, depth);
        JAXRC_UNROLL
        for (int j = 0; j < some * N; ++j) next[i * N + j] = sums[j / N][j % N];
      });
    }
    std::swap(now, next);
    for (Size j = 0; j < outputs; ++j) {
      const T weight = given.weights[step * outputs + j];
      const T residual = given.residuals[step * outputs + j];
      JAXRC_UNROLL
      for (int v = 0; v < N; ++v) {
        const V slope = now[(size - outputs + j) * N + v];
        sketch[(row * outputs + j) * N + v] += weight * slope, gradient[v] += residual * slope;
      }
    }
  }
  const auto write = [&](const V* from, Size rows, T* to) {
    for (Size j = 0; j < rows * N; ++j)
      store(entries(to, rows, j / N, j % N), from[j], runs[j % N].count);
  };
  write(now, size, given.end), write(gradient, 1, given.gradient);
  write(sketch, given.rows * outputs, given.sketch);
}

template <class T>
void propagate(const Sensitivities<T>& given) {
  std::vector<ColumnRun> runs;
  for (Size j = 0; j < given.columns; ++j) {
    ColumnRun* last = runs.empty() ? nullptr : &runs.back();
    if (last && last->count < kWidth<T> && last->unit == given.unit[j] &&
        last->feature + last->count == given.feature[j]) {
      ++last->count;
    } else {
      runs.push_back({j, 1, given.unit[j], given.feature[j]});
    }
  }
  const Size count = runs.size(), strips = ceil_div(count, 3);
  parallel_for(given.windows * strips, [&](Size task) {
    const Size first = task % strips * 3;
    with_constant<3>(count - first, [&](auto some) {
      propagate_columns<T, some>(given, task / strips, &runs[first]);
    });
  });
}

}  // namespace jaxrc::JAXRC_SET
