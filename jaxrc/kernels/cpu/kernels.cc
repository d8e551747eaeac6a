// Every kernel, compiled once for each instruction set. JAXRC_SET names its namespace.
#include "frame.h"
#include "gram.h"
#include "pullback.h"
#include "run.h"
#include "sensitivities.h"
#include "solve.h"

namespace jaxrc::JAXRC_SET {

extern const InstructionSet kKernels{
    {run<float>, pull_back<float>, find_frame<float>, sum<float>, solve<float>, propagate<float>},
    {run<double>, pull_back<double>, find_frame<double>, sum<double>, solve<double>,
     propagate<double>}};

}  // namespace jaxrc::JAXRC_SET
