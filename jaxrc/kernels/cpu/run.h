// A run, in the layout that suits its shape: a batch in lanes, time in lanes, or single steps.
#pragma once

#include <optional>

#include "segments.h"

namespace jaxrc::JAXRC_SET {

// Vectors for each neuron: half a cache line or more for links, and more to fill a dense product.
constexpr int kNarrow = kBytes == 64 ? 1 : 2, kWide = 3;
// Lanes keep about twenty states each. Beyond this many bytes for all, a series runs in one piece.
constexpr Size kMostKept = Size{1} << 28;

// Calls `function` with the number of vectors that suits this many independent lanes.
template <class T, class Function>
void with_vectors(const Network<T>& net, Size lanes, const Function& function) {
  if (!net.degree && lanes >= 2 * kWide * kWidth<T>) {
    function(std::integral_constant<int, kWide>{});
  } else {
    function(std::integral_constant<int, kNarrow>{});
  }
}

template <class T, int N>
void run_batch(const Network<T>& net, const Run<T>& run) {
  constexpr int L = Lanes<T, N>::L;
  const Lanes<T, N> lanes(net);
  parallel_for(ceil_div(run.batch, L), [&](Size g) {
    const Size first = g * L, last = run.batch;
    Group<T, N> group(lanes, run, places_in_batch<L>(run, first, last));
    lanes.read(SeriesRows<L, const T>(run.state, net.states, first, last, true).rows, net.states,
               group.x);
    lanes.read(SeriesRows<L, const T>(run.last_output, run.fed, first, last, true).rows, run.fed,
               group.y);
    group.advance(0, run.count);
    lanes.write(group.x, net.states,
                SeriesRows<L, T>(run.final_state, net.states, first, last, false).rows);
    lanes.write(group.y, run.fed,
                SeriesRows<L, T>(run.final_output, run.fed, first, last, false).rows);
  });
}

template <class T, int N>
void run_segments(const Network<T>& net, const Run<T>& run, Size most_groups) {
  const Lanes<T, N> lanes(net);
  const Size groups = Segments<T, N>::groups_for(run.count, most_groups);
  std::optional<Single<T>> single;
  Buffer<T> start(net.states);
  for (Size series = 0; series < run.batch; ++series) {
    const std::vector<Size> marks{8,  16,  24,  32,  40,  48,   64,  80,
                                  96, 128, 192, 256, 512, 1024, 4096};
    const Size verified = Segments<T, N>(lanes, run, series, groups, marks).run(start);
    if (verified == run.count) continue;
    if (!single) single.emplace(net, run.count - verified);
    single->run(run, series, verified, start);
  }
}

template <class T>
void run(const Network<T>& net, const Run<T>& run) {
  constexpr Size L = kNarrow * kWidth<T>;
  for (Size series = 0; run.outputs && series < run.batch; ++series) {
    T* outputs = run.outputs + series * run.rows * run.width;
    std::fill(outputs + run.count * run.width, outputs + run.rows * run.width, T{0});
  }
  const Size most_groups = kMostKept / (20 * kNarrow * kBytes * std::max(net.states, net.neurons));
  const bool cuts = run.cut && !run.fed && run.count >= L * Segments<T, kNarrow>::kShortest;
  // Segments fill every lane and every thread, which a small batch of long series does not.
  const bool long_and_few = run.batch < 4 * L && run.count >= 2 * L * 512;
  if (most_groups >= 2 && cuts && (run.batch < L / 2 || long_and_few)) {
    with_vectors(net, run.count / 128,
                 [&](auto n) { run_segments<T, n>(net, run, std::min<Size>(most_groups, 64)); });
  } else if (most_groups >= 2 && run.batch > std::max<Size>(L / 4, 1)) {
    with_vectors(net, run.batch, [&](auto n) { run_batch<T, n>(net, run); });
  } else {
    const Single<T> single(net, run.count);
    const auto one = [&](Size b) { single.run(run, b, 0, run.state + b * net.states); };
    parallel_for(run.batch, one, run.count * net.neurons >= 1 << 15);
  }
}

}  // namespace jaxrc::JAXRC_SET
