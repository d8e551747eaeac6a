// Time in parallel, by the method and with the test of boundaries that `core/_lanes.py` explains.
#pragma once

#include <cmath>
#include <limits>

#include "lanes.h"

namespace jaxrc::JAXRC_SET {

// For each lane, the largest difference of a from b in units of what rounding explains, as
// `boundary_gap` gives it. `lately(j)` is the recent size of vector j. `mismatch` may be null.
template <class T, int N, class Sizes>
void boundary_gaps(const Vec<T>* a, const Vec<T>* b, Size states, const T* mismatch, Sizes lately,
                   T* gaps) {
  using V = Vec<T>;
  constexpr T eps = std::numeric_limits<T>::epsilon(), never = std::numeric_limits<T>::infinity();
  V present[N] = {}, largest[N] = {}, worst[N] = {};
  for (Size j = 0; j < states * N; ++j) {
    present[j % N] = larger(absolute(a[j]), present[j % N]);
    largest[j % N] = larger(lately(j), larger(present[j % N], largest[j % N]));
  }
  for (Size i = 0; i < states; ++i) {
    V apart[N], all{};
    for (int v = 0; v < N; ++v) all += apart[v] = absolute(a[i * N + v] - b[i * N + v]);
    const T drift = mismatch ? 4 * total<T>(all) / mismatch[i] : 0;
    for (int v = 0; v < N; ++v) {
      const V size = larger(lately(i * N + v), absolute(a[i * N + v]));
      const V ulps = smaller(16 * largest[v], 256 * smaller(size, present[v]));
      const V ratio = apart[v] == 0 ? V{} : larger(splat(drift), apart[v] / ulps / eps);
      worst[v] = larger(ratio == ratio ? ratio : splat(never), worst[v]);
    }
  }
  for (int v = 0; v < N; ++v) store(gaps + v * kWidth<T>, worst[v]);
}

// Whether a gap, shrinking as it has in `passes`, closes within `most` of them.
template <class T>
bool may_close(T gap, int passes, int most) {
  const double unrelated = 1 / (16 * std::numeric_limits<T>::epsilon()), grace = 1 + (most - 4) / 3;
  return passes < most && gap < std::pow(unrelated, 1 - (passes - grace) / (most - grace));
}

// One series, cut into a number of segments that depends on its shape alone.
template <class T, int N>
class Segments {
 public:
  using V = Vec<T>;
  static constexpr int W = kWidth<T>, L = N * W;
  static constexpr Size kShortest = 24;

  // Each group of lanes can have a thread. More of them repeat more steps at their boundaries.
  static Size groups_for(Size count, Size most) {
    Size groups = count >= 2 * L * 64 ? 2 : 1;
    while (2 * groups <= most && count >= 2 * groups * L * 512) groups *= 2;
    return groups;
  }

  // `marks` are the steps after which lanes keep their state, in rising order.
  Segments(const Lanes<T, N>& lanes, const Run<T>& run, Size series, Size groups,
           std::vector<Size> marks)
      : groups(groups),
        length(ceil_div(run.count, groups * L)),
        lanes_(lanes),
        run_(run),
        size_(lanes.net.states * N),
        marks_(std::move(marks)),
        mismatch_(groups * lanes.net.states),
        changed_(groups * L, true) {
    run_.inputs += series * run.rows * run.columns;
    run_.state += series * lanes.net.states;
    if (run.outputs) run_.outputs += series * run.rows * run.width;
    if (run.final_state) run_.final_state += series * lanes.net.states;
    while (!marks_.empty() && marks_.back() >= length) marks_.pop_back();
    marks_.insert(marks_.begin(), 0);
    marks_.push_back(length);
    kept_ = Buffer<V>(groups * marks_.size() * size_);
  }

  // Runs the lanes, and gives how many rows are verified. If not all, `start` gets the next state.
  Size run(T* start) {
    // A pass takes about as long as two or three lanes would, run one after another.
    const int most = std::max(4, L / 2);
    std::vector<T> gaps(groups);
    std::vector<char> stale(groups, true);
    for (Size g = 0; g < groups; ++g) lanes_.spread(run_.state, lanes_.net.states, kept(g, 0));
    met_.assign(groups, 0);
    for (int passes = 1;; ++passes) {
      parallel_for(groups, [&](Size g) { gaps[g] = stale[g] ? pass(g, passes == 1) : 0; });
      // The lanes after the first whose end has changed started from a state that is out of date.
      const Size real = ceil_div(run_.count, length);
      const Size first = std::find(changed_.begin(), changed_.end(), true) - changed_.begin();
      if (first + 1 >= real) return run_.count;
      if (passes > 1 && !may_close(*std::max_element(gaps.begin(), gaps.end()), passes, most)) {
        for (Size i = 0; i < lanes_.net.states; ++i) start[i] = entry(first, marks_.size() - 1, i);
        return (first + 1) * length;
      }
      hand_over(stale, passes == 1);
    }
  }

  Places<L> places(Size group) const {
    Places<L> places;
    places.end = run_.count;
    for (int l = 0; l < L; ++l) {
      places.first[l] = (group * L + l) * length;
      places.steps[l] = std::clamp<Size>(run_.count - places.first[l], 0, length);
    }
    return places;
  }

  // A group's states at a mark. Mark 0 is its start.
  V* kept(Size group, Size mark) const { return kept_ + (group * marks_.size() + mark) * size_; }

  // How many steps the lanes took to forget a wrong start.
  Size memory() const { return *std::max_element(met_.begin(), met_.end()); }

  const Size groups, length;

 private:
  T& entry(Size lane, Size mark, Size i) const {
    return reinterpret_cast<T*>(kept(lane / L, mark))[i * L + lane % L];
  }

  void hand_over(std::vector<char>& stale, bool first) {
    std::fill(stale.begin(), stale.end(), false);
    for (Size lane = 1; lane < groups * L; ++lane) stale[lane / L] |= changed_[lane - 1];
    for (Size g = 0; g < groups; ++g) {
      for (Size i = 0; stale[g] && i < lanes_.net.states; ++i) {
        T* start = &entry(g * L, 0, i);
        if (g) start[0] = entry(g * L - 1, marks_.size() - 1, i);
        std::copy_n(&entry(g * L, marks_.size() - 1, i), L - 1, start + 1);
        for (int l = 0; first && l < L; ++l) {
          mismatch_[g * lanes_.net.states + i] += std::abs(start[l] - run_.state[i]);
        }
      }
    }
    std::fill(changed_.begin(), changed_.end(), false);
  }

  // Runs a group until all its lanes meet what they kept, and gives the gap that is left.
  T pass(Size g, bool first) {
    const Size states = lanes_.net.states, final_lane = (run_.count - 1) / length;
    const Size final_step = final_lane / L == g ? run_.count - final_lane * length : -1;
    Group<T, N> group(lanes_, run_, places(g));
    std::copy_n(kept(g, 0), size_, group.x.data());
    T gaps[L], worst = 0;
    for (Size m = 1; m < Size(marks_.size()); ++m) {
      const bool ends = marks_[m - 1] < final_step && final_step <= marks_[m];
      group.advance(marks_[m - 1], ends ? final_step : marks_[m]);
      for (Size i = 0; ends && run_.final_state && i < states; ++i) {
        run_.final_state[i] = group.x[i * N + final_lane % L / W][final_lane % W];
      }
      if (ends) group.advance(final_step, marks_[m]);
      if (!first) {
        const V *before = kept(g, m - 1), *earlier = kept(g, std::max<Size>(m - 2, 0));
        const auto lately = [=](Size j) {
          return larger(absolute(before[j]), absolute(earlier[j]));
        };
        boundary_gaps<T, N>(group.x, kept(g, m), states, mismatch_ + g * states, lately, gaps);
        worst = *std::max_element(gaps, gaps + L);
        met_[g] += marks_[m] - marks_[m - 1];
      }
      std::copy_n(group.x.data(), size_, kept(g, m));
      if (!first && worst <= 1) return worst;
    }
    for (int l = 0; !first && l < L; ++l) changed_[g * L + l] = gaps[l] > 1;
    return worst;
  }

  const Lanes<T, N>& lanes_;
  Run<T> run_;
  Size size_;
  std::vector<Size> marks_, met_;
  Buffer<V> kept_;
  Buffer<T> mismatch_;
  std::vector<char> changed_;  // Whether a lane's end has changed since it was handed over.
};

}  // namespace jaxrc::JAXRC_SET
