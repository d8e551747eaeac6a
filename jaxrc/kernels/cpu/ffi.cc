// XLA's entry points. Every shape and index is checked here, before a kernel sees it.
#include "xla/ffi/api/ffi.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>

#include "problem.h"

#define JAXRC_EXPORT extern "C" __attribute__((visibility("default")))

namespace jaxrc {

namespace baseline {
extern const InstructionSet kKernels;
}
namespace avx2 {
extern const InstructionSet kKernels;
}
namespace avx512 {
extern const InstructionSet kKernels;
}

namespace {

namespace ffi = xla::ffi;

// The kernels of this name, if the processor can run them.
const InstructionSet* find_set(std::string_view name) {
#ifdef JAXRC_X86
  const bool narrow = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl");
  if (name == "avx512" && narrow && wide) return &avx512::kKernels;
  if (name == "avx2" && narrow) return &avx2::kKernels;
#endif
  return name == "baseline" ? &baseline::kKernels : nullptr;
}

void require(bool holds, const std::string& what) {
  if (!holds) throw std::invalid_argument("jaxrc's kernel was given " + what + ".");
}

// A call's arguments or results, taken in order.
class Arrays {
 public:
  explicit Arrays(ffi::RemainingArgs all) {
    for (std::size_t i = 0; i < all.size(); ++i)
      arrays_.push_back(all.get<ffi::AnyBuffer>(i).value());
  }
  explicit Arrays(ffi::RemainingRets all) {
    for (std::size_t i = 0; i < all.size(); ++i)
      arrays_.push_back(*all.get<ffi::AnyBuffer>(i).value());
  }

  bool done() const { return next_ == arrays_.size(); }
  ffi::DataType type() const { return peek().element_type(); }
  Size count() const { return peek().element_count(); }

  // The length of an axis of the next array, counted from the last.
  Size length(Size from_last) const {
    const auto shape = peek().dimensions();
    require(from_last < Size(shape.size()), "an array with too few axes");
    return shape[shape.size() - 1 - from_last];
  }

  // The next array, which must hold `rows` times `columns` numbers, or none if it is `optional`.
  template <class T>
  T* take(const char* name, Size rows, Size columns = 1, bool optional = false) {
    using ffi::DataType;
    const auto wanted = std::is_integral_v<T> ? DataType::S32
                        : sizeof(T) == 4      ? DataType::F32
                                              : DataType::F64;
    const Size held = count();
    const bool absent = optional && held == 0;
    Size expected;
    const bool fits = !__builtin_mul_overflow(rows, columns, &expected) && held == expected;
    require(type() == wanted && (absent || fits), std::string(name) + " of the wrong size or type");
    void* data = arrays_[next_++].untyped_data();
    return absent ? nullptr : static_cast<T*>(data);
  }

 private:
  const ffi::AnyBuffer& peek() const {
    require(!done(), "too few arrays");
    return arrays_[next_];
  }

  std::vector<ffi::AnyBuffer> arrays_;
  std::size_t next_ = 0;
};

template <class T>
Network<T> take_network(Arrays& in, int64_t activation, int64_t linear) {
  require(0 <= activation && activation < int64_t(Activation::count), "an unknown activation");
  Network<T> net{};
  net.activation = Activation(activation);
  net.neurons = in.length(1), net.inputs = in.length(0);
  net.B = in.take<T>("B", net.neurons, net.inputs);
  net.bias = in.take<T>("a bias", net.neurons);
  net.states = in.count() ? in.length(1) : net.neurons;
  require(net.neurons > 0 && net.states < int64_t{1} << 31, "no neurons, or too many");
  require(0 <= linear && linear <= net.neurons, "more linear neurons than neurons");
  net.linear = linear;
  net.E = in.take<T>("E", net.states, net.neurons, true);
  net.e = in.take<T>("e", net.E ? net.states : 0, 1, true);
  net.leaks = in.count() == 1 ? 1 : net.states;
  net.leak = in.take<T>("a leak", net.leaks);
  net.degree = in.count() / net.neurons;
  net.indices = in.take<int32_t>("indices", net.degree, net.neurons, true);
  net.A = in.take<T>("A", net.degree ? net.degree : net.states, net.neurons);
  uint32_t largest = 0;
  for (Size i = 0; i < net.degree * net.neurons; ++i) {
    largest = std::max(largest, uint32_t(net.indices[i]));
  }
  require(largest < net.states, "a link whose index is out of range");
  net.outputs = in.count() / net.states;
  net.W = in.take<T>("readout weights", net.states, net.outputs, true);
  net.intercept = in.take<T>("an intercept", net.outputs);
  net.shift = in.take<T>("a shift", net.inputs, 1, true);
  net.scale = in.take<T>("a scale", net.shift ? net.inputs : 0);
  return net;
}

template <class T>
Run<T> take_run(Arrays& in, const Network<T>& net, bool shows_state, bool cut) {
  Run<T> run{};
  run.shows_state = shows_state, run.cut = cut;
  run.width = net.outputs + (shows_state ? net.states : 0);
  run.restart = in.take<T>("a state to restart from", net.states, 1, true);
  run.batch = in.count() / net.states;
  run.state = in.take<T>("a state", run.batch, net.states);
  run.fed = in.count() ? net.outputs : 0;
  require(run.fed <= net.inputs, "a closed loop with more outputs than inputs");
  run.last_output = in.take<T>("a last output", run.batch, run.fed);
  run.rows = in.length(1), run.columns = net.inputs - run.fed + (run.restart != nullptr);
  require(run.rows < (int64_t{1} << 62) / (run.batch + 1), "too many rows");
  run.inputs = in.take<T>("inputs", run.batch * run.rows, run.columns);
  const int32_t* count = in.take<int32_t>("a count of rows", 1, 1, true);
  run.count = count ? *count : run.rows;
  require(0 <= run.count && run.count <= run.rows, "a count of rows that is out of range");
  return run;
}

template <class T>
void run(const Kernels<T>& kernels, Arrays& in, Arrays& out, int64_t activation, int64_t linear,
         bool shows_state, bool cut) {
  const Network<T> net = take_network<T>(in, activation, linear);
  Run<T> run = take_run(in, net, shows_state, cut);
  run.final_state = out.take<T>("room for a state", run.batch, net.states);
  run.final_output = out.take<T>("room for an output", run.batch, run.fed);
  run.outputs = out.take<T>("room for outputs", run.batch * run.rows, run.width, true);
  kernels.run(net, run);
}

template <class T>
void pull_back(const Kernels<T>& kernels, Arrays& in, Arrays& out, int64_t activation,
               int64_t linear, bool shows_state, bool cut) {
  const Network<T> net = take_network<T>(in, activation, linear);
  const Run<T> run = take_run(in, net, shows_state, cut);
  require(!run.fed && !run.restart && !net.shift && run.count == run.rows, "no plain open loop");
  // A link's place in the lanes is held in 32 bits.
  require(net.states < 1 << 24, "too many states");
  Pullback<T> pull{};
  pull.of_final_state = in.take<T>("a state's cotangent", run.batch, net.states);
  pull.of_outputs = in.take<T>("outputs' cotangents", run.batch * run.rows, run.width, true);
  const char* room = "room for a gradient";
  pull.B = out.take<T>(room, net.neurons, net.inputs);
  pull.bias = out.take<T>(room, net.neurons);
  pull.E = out.take<T>(room, net.E ? net.states : 0, net.neurons);
  pull.e = out.take<T>(room, net.e ? net.states : 0);
  pull.leak = out.take<T>(room, net.leaks);
  pull.A = out.take<T>(room, net.degree ? net.degree : net.states, net.neurons);
  pull.W = out.take<T>(room, net.states, net.outputs);
  pull.intercept = out.take<T>(room, net.outputs);
  pull.state = out.take<T>(room, run.batch, net.states);
  pull.inputs = out.take<T>(room, run.batch * run.rows, run.columns);
  kernels.pull_back(net, run, pull);
}

template <class T>
Rows<T> take_rows(Arrays& in) {
  Rows<T> rows{};
  rows.count = in.length(1), rows.features = in.length(0);
  rows.x = in.take<T>("features", rows.count, rows.features);
  rows.outputs = in.length(0);
  rows.y = in.take<T>("targets", rows.count, rows.outputs);
  rows.weight = in.take<T>("weights", rows.count);
  return rows;
}

template <class T>
Frame<T> take_frame(Arrays& arrays, const Rows<T>& rows) {
  Frame<T> frame{};
  frame.x_origin = arrays.take<T>("the features' origin", rows.features);
  frame.y_origin = arrays.take<T>("the targets' origin", rows.outputs);
  frame.y_scale = arrays.take<T>("the targets' scale", rows.outputs);
  frame.strong = arrays.length(0);
  require(0 < frame.strong && frame.strong <= rows.features, "no directions, or too many");
  frame.directions = arrays.take<T>("directions", rows.features, frame.strong);
  frame.guess = arrays.take<T>("a guess", frame.strong, rows.outputs);
  return frame;
}

// Keeps the given frame if rows have been seen in it.
template <class T>
void find_frame(const Kernels<T>& kernels, Arrays& in, Arrays& out) {
  const Rows<T> rows = take_rows<T>(in);
  const Frame<T> old = take_frame(in, rows), frame = take_frame(out, rows);
  const T seen = *in.take<T>("a weight so far", 1), penalty = *in.take<T>("a penalty", 1);
  require(old.strong == frame.strong, "room for other directions");
  if (!(seen > 0)) return kernels.find_frame(rows, penalty, frame);
  std::copy_n(old.x_origin, rows.features, frame.x_origin);
  std::copy_n(old.y_origin, rows.outputs, frame.y_origin);
  std::copy_n(old.y_scale, rows.outputs, frame.y_scale);
  std::copy_n(old.directions, rows.features * old.strong, frame.directions);
  std::copy_n(old.guess, old.strong * rows.outputs, frame.guess);
}

// The blocks of a Gram matrix, for `Sums` or `Equations`.
template <class T, class Problem>
void take_blocks(Arrays& arrays, ffi::Span<const int64_t> panels, Problem& problem) {
  problem.panels.assign(panels.begin(), panels.end());
  require(panels.size() > 0 && panels[0] == 1 + problem.outputs + problem.strong,
          "a wrong first panel");
  Size covered = 0;
  for (std::size_t i = 1; i < panels.size(); covered += panels[i++]) {
    require(covered % 16 == 0 && 0 < panels[i] && panels[i] <= problem.features - covered,
            "a wrong panel");
  }
  require(covered == problem.features, "panels that leave out features");
  for (std::size_t i = 0; i < panels.size(); ++i) {
    for (std::size_t j = i; j < panels.size(); ++j) {
      problem.blocks.push_back(arrays.take<T>("a block", panels[i], panels[j]));
    }
  }
}

template <class T>
void sum(const Kernels<T>& kernels, Arrays& in, Arrays& out, ffi::Span<const int64_t> panels) {
  const Rows<T> rows = take_rows<T>(in);
  Sums<T> sums{rows, take_frame(in, rows), {}, {}};
  take_blocks<T>(out, panels, sums);
  kernels.sum(sums);
}

template <class T>
void solve(const Kernels<T>& kernels, Arrays& in, Arrays& out, ffi::Span<const int64_t> panels) {
  Equations<T> system{};
  system.features = in.length(1), system.strong = in.length(0);
  require(0 < system.strong && system.strong <= system.features, "no directions, or too many");
  system.directions = in.take<T>("directions", system.features, system.strong);
  const Size size = system.strong + system.features;
  system.means = in.take<T>("means", size);
  system.outputs = in.length(0);
  system.right = in.take<T>("right-hand sides", size, system.outputs);
  system.probes = in.length(0);
  system.probe = in.take<T>("probes", size, system.probes);
  for (T* number : {&system.count, &system.pin, &system.penalty})
    *number = *in.take<T>("a number", 1);
  take_blocks<T>(in, panels, system);
  system.solution = out.take<T>("room for a solution", size, system.outputs);
  system.gain = out.take<T>("room for a gain", 1);
  system.factored = out.take<T>("room for a flag", 1);
  kernels.solve(system);
}

template <class T>
void propagate(const Kernels<T>& kernels, Arrays& in, Arrays& out) {
  Sensitivities<T> given{};
  given.windows = in.length(3), given.steps = in.length(2);
  given.size = in.length(1), given.depth = in.length(0);
  require(0 < given.depth && given.depth <= given.size && in.count() > 0, "Jacobians of no use");
  const Size steps = given.windows * given.steps;
  given.jacobians = in.take<T>("Jacobians", steps, given.size * given.depth);
  given.units = in.length(0);
  given.effects = in.take<T>("effects", given.size, given.units);
  given.slopes = in.take<T>("slopes", steps, given.units);
  given.features = in.length(0);
  given.values = in.take<T>("values", steps, given.features);
  given.columns = in.count();
  given.unit = in.take<int32_t>("units", given.columns);
  given.feature = in.take<int32_t>("features", given.columns);
  for (Size j = 0; j < given.columns; ++j) {
    require(0 <= given.unit[j] && given.unit[j] < given.units, "a unit that is out of range");
    require(0 <= given.feature[j] && given.feature[j] <= given.features - 16,
            "a feature that is out of range");
  }
  given.start = in.take<T>("sensitivities", given.windows * given.size, given.columns);
  given.outputs = in.length(0);
  require(0 < given.outputs && given.outputs <= given.size, "no outputs, or too many");
  given.weights = in.take<T>("weights", steps, given.outputs);
  given.residuals = in.take<T>("residuals", steps, given.outputs);
  given.end = out.take<T>("room for sensitivities", given.windows * given.size, given.columns);
  given.rows = out.length(2);
  require(given.rows > 0, "a sketch without rows");
  given.sketch =
      out.take<T>("room for a sketch", given.rows, given.windows * given.outputs * given.columns);
  given.gradient = out.take<T>("room for a gradient", given.windows, given.columns);
  kernels.propagate(given);
}

// Calls `body` with the kernels for the precision of the first argument.
template <class Body>
ffi::Error dispatch(ffi::RemainingArgs arguments, ffi::RemainingRets results, std::string_view name,
                    Body body) {
  try {
    const InstructionSet* set = find_set(name);
    require(set != nullptr, "an instruction set that this processor lacks");
    Arrays in(arguments), out(results);
    in.type() == ffi::DataType::F32 ? body(set->single, in, out) : body(set->twice, in, out);
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "jaxrc's kernel ran out of memory.");
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
}

auto with_set() {
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attr<std::string_view>("set");
}

auto with_network() {
  return with_set()
      .Attr<int64_t>("activation")
      .Attr<int64_t>("linear")
      .Attr<bool>("shows_state")
      .Attr<bool>("cut");
}

auto with_panels() { return with_set().Attr<ffi::Span<const int64_t>>("panels"); }

}  // namespace

JAXRC_EXPORT bool jaxrc_supports(const char* set) { return find_set(set) != nullptr; }

JAXRC_EXPORT XLA_FFI_Error* jaxrc_run(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_network()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set,
                 int64_t activation, int64_t linear, bool shows_state, bool cut) {
            return dispatch(in, out, set, [&](auto&... rest) {
              run(rest..., activation, linear, shows_state, cut);
            });
          })
          .release();
  return handler->Call(frame);
}

JAXRC_EXPORT XLA_FFI_Error* jaxrc_pull_back(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_network()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set,
                 int64_t activation, int64_t linear, bool shows_state, bool cut) {
            return dispatch(in, out, set, [&](auto&... rest) {
              pull_back(rest..., activation, linear, shows_state, cut);
            });
          })
          .release();
  return handler->Call(frame);
}

JAXRC_EXPORT XLA_FFI_Error* jaxrc_find_frame(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_set()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set) {
            return dispatch(in, out, set, [&](auto&... rest) { find_frame(rest...); });
          })
          .release();
  return handler->Call(frame);
}

JAXRC_EXPORT XLA_FFI_Error* jaxrc_propagate(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_set()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set) {
            return dispatch(in, out, set, [&](auto&... rest) { propagate(rest...); });
          })
          .release();
  return handler->Call(frame);
}

JAXRC_EXPORT XLA_FFI_Error* jaxrc_sum(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_panels()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set,
                 ffi::Span<const int64_t> panels) {
            return dispatch(in, out, set, [&](auto&... rest) { sum(rest..., panels); });
          })
          .release();
  return handler->Call(frame);
}

JAXRC_EXPORT XLA_FFI_Error* jaxrc_solve(XLA_FFI_CallFrame* frame) {
  static const auto* handler =
      with_panels()
          .To([](ffi::RemainingArgs in, ffi::RemainingRets out, std::string_view set,
                 ffi::Span<const int64_t> panels) {
            return dispatch(in, out, set, [&](auto&... rest) { solve(rest..., panels); });
          })
          .release();
  return handler->Call(frame);
}

}  // namespace jaxrc
