// The process's one pool of threads. They sleep while they have no work.
#pragma once

#include "problem.h"

namespace jaxrc {

void share_out(Size tasks, void (*task)(const void*, Size), const void* context);

// Calls `task(i)` for every i below `tasks`, on as many threads as the caller's affinity allows.
// A caller who finds the pool busy does all of the tasks itself.
template <class Task>
void parallel_for(Size tasks, const Task& task, bool worthwhile = true) {
  if (tasks > 1 && worthwhile) {
    share_out(tasks, [](const void* own, Size i) { (*static_cast<const Task*>(own))(i); }, &task);
  } else {
    for (Size i = 0; i < tasks; ++i) task(i);
  }
}

}  // namespace jaxrc
