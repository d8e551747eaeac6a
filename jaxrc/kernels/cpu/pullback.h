// The backward pass of a run.
//
// A batch's series are the lanes. One long series is cut into segments, and the adjoint that each
// hands to the one before is verified as the states are: equal states do not imply equal adjoints.
#pragma once

#include "backward.h"
#include "run.h"

namespace jaxrc::JAXRC_SET {

// How many sums of gradients are kept apart, each for a thread, and then added in their order.
constexpr Size kMostSums = 8;

// The steps between checkpoints: few, to stay in the cache, unless the checkpoints would be large.
inline Size block_for(Size steps, Size bytes_per_state) {
  Size block = 16;
  while (block * block < steps && steps / block * bytes_per_state > Size{1} << 26) block *= 2;
  return block;
}

template <class T, int N>
class Pull {
 public:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, L = N * W;

  Pull(const Network<T>& net, const Run<T>& run, const Pullback<T>& pull)
      : lanes_(net), net_(net), run_(run), pull_(pull), size_(net.states * N) {}

  // The series from `first` to `last`, each in a lane.
  void batch(Size first, Size last, Gradients& sums) const {
    const Size s = net_.states, block = block_for(run_.count, size_ * kBytes);
    const Places<L> places = places_in_batch<L>(run_, first, last);
    Group<T, N> group(lanes_, run_, places);
    lanes_.read(SeriesRows<L, const T>(run_.state, s, first, last, true).rows, s, group.x);
    Buffer<V> kept(ceil_div(run_.count, block) * size_);
    for (Size t = 0; t < run_.count; t += block) {
      if (t) group.advance(t - block, t);
      std::copy_n(group.x.data(), size_, kept + t / block * size_);
    }
    Backward<T, N> back(lanes_, run_, pull_, block, places, 0);
    lanes_.read(SeriesRows<L, const T>(pull_.of_final_state, s, first, last, false).rows, s,
                back.adjoint);
    back.run(run_.count, [&](Size b) { return kept + b * size_; }, [](Size) {}, &sums);
    lanes_.write(back.adjoint, s, SeriesRows<L, T>(pull_.state, s, first, last, false).rows);
  }

  // One series in segments. It adds nothing, and says so, unless states and adjoints are verified.
  bool segments(Size series, Gradients& all) const {
    const Size s = net_.states, groups = Segments<T, N>::groups_for(run_.count, kMostSums);
    const Size length = ceil_div(run_.count, groups * L), last = (run_.count - 1) / length;
    const Size block = block_for(length, groups * size_ * kBytes);
    std::vector<Size> marks;
    for (Size t = block; t < length; t += block) marks.push_back(t);
    Segments<T, N> forward(lanes_, run_, series, groups, marks);
    if (forward.run(Buffer<T>(s)) < run_.count) return false;

    // Each lane's adjoint at its start: as the lane before has used it, and as last computed.
    Buffer<V> used(groups * size_), found(groups * size_), lately(groups * size_);
    const auto entry = [&](const Buffer<V>& array, Size lane, Size i) -> T& {
      return reinterpret_cast<T*>(array + lane / L * size_)[i * L + lane % L];
    };
    const auto pass = [&](Size g, Size steps, Gradients* sums) {
      Backward<T, N> back(lanes_, run_, pull_, block, forward.places(g), series * run_.rows);
      for (Size lane = g * L; lane < std::min((g + 1) * L, last); ++lane) {
        for (Size i = 0; i < s; ++i) entry(back.adjoint, lane % L, i) = entry(used, lane + 1, i);
      }
      const auto entering = [&](Size t) {
        for (Size i = 0; last / L == g && last * length + t + 1 == run_.count && i < s; ++i) {
          entry(back.adjoint, last % L, i) = pull_.of_final_state[series * s + i];
        }
      };
      back.run(steps, [&](Size b) { return forward.kept(g, b); }, entering, sums);
      std::copy_n(back.adjoint.data(), size_, found + g * size_);
      std::copy_n(back.lately.data(), size_, lately + g * size_);
    };
    // Adjoints fade about as fast as a wrong state does, so a few steps give a first estimate.
    const Size few = std::min(length, forward.memory() * 3 / 2);
    parallel_for(groups, [&](Size g) { pass(g, few, nullptr); });
    std::swap(used, found);

    std::vector<Gradients> sums(groups, Gradients(net_));
    std::vector<char> stale(groups, true);
    for (int passes = 0; passes < std::max(4, L / 2); ++passes) {
      parallel_for(groups, [&](Size g) {
        if (stale[g]) pass(g, length, &(sums[g] = Gradients(net_)));
      });
      std::fill(stale.begin(), stale.end(), false);
      for (Size g = 0; g < groups; ++g) {
        T gaps[L];
        const V* sizes = lately + g * size_;
        const auto recent = [=](Size j) { return sizes[j]; };
        boundary_gaps<T, N>(found + g * size_, used + g * size_, s, nullptr, recent, gaps);
        for (Size lane = std::max<Size>(g * L, 1); lane < std::min((g + 1) * L, last + 1); ++lane) {
          if (gaps[lane % L] <= 1) continue;
          stale[(lane - 1) / L] = true;
          for (Size i = 0; i < s; ++i) entry(used, lane, i) = entry(found, lane, i);
        }
      }
      if (std::find(stale.begin(), stale.end(), true) != stale.end()) continue;
      for (Size i = 0; i < s; ++i) pull_.state[series * s + i] = entry(found, 0, i);
      for (const Gradients& own : sums) all += own;
      return true;
    }
    return false;
  }

  void all() const {
    const bool cuts = run_.cut && run_.batch <= L / 4 && run_.count >= 2 * L * 128;
    const Size groups = ceil_div(run_.batch, L), apart = std::clamp<Size>(groups, 1, kMostSums);
    std::vector<Gradients> sums(apart, Gradients(net_));
    for (Size series = 0; cuts && series < run_.batch; ++series) {
      if (!segments(series, sums[0])) batch(series, series + 1, sums[0]);
    }
    parallel_for(cuts ? 0 : apart, [&](Size own) {
      for (Size g = own; g < groups; g += apart) batch(g * L, run_.batch, sums[own]);
    });
    for (Size i = 1; i < apart; ++i) sums[0] += sums[i];
    sums[0].write(pull_, net_.leaks);
  }

 private:
  const Lanes<T, N> lanes_;
  const Network<T>& net_;
  const Run<T>& run_;
  const Pullback<T>& pull_;
  Size size_;
};

template <class T>
void pull_back(const Network<T>& net, const Run<T>& run, const Pullback<T>& pull) {
  Pull<T, kNarrow>(net, run, pull).all();
}

}  // namespace jaxrc::JAXRC_SET
