#include "pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace jaxrc {
namespace {

Size allowed_threads() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

struct Job {
  Size tasks;
  void (*task)(const void*, Size);
  const void* context;
  std::atomic<Size> next{0};
  // XLA flushes denormal numbers to zero. Helpers must too, or results would depend on who ran
  // what.
  std::fenv_t rounding{};
  std::once_flag failed{};
  std::exception_ptr error{};

  void work() {
    try {
      for (Size i; (i = next++) < tasks;) task(context, i);
    } catch (...) {
      std::call_once(failed, [this] { error = std::current_exception(); });
      next = tasks;
    }
  }
};

class Pool {
 public:
  void run(Job& job) {
    if (taken_.exchange(true)) return job.work();
    std::fegetenv(&job.rounding);
    const Size helpers = std::min(job.tasks, allowed_threads()) - 1;
    std::unique_lock lock(mutex_);
    grow(helpers);
    job_ = &job, wanted_ = helpers;
    lock.unlock();
    for (Size i = 0; i < helpers; ++i) wake_.notify_one();
    job.work();
    // Nobody waits for a helper that has not begun, as on a busy machine.
    lock.lock();
    wanted_ = 0;
    done_.wait(lock, [this] { return working_ == 0; });
    taken_ = false;
  }

 private:
  void grow(Size helpers) {
    try {
      for (; threads_ < helpers; ++threads_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // The threads that exist do the work.
    }
  }

  void help() {
    for (std::unique_lock lock(mutex_);;) {
      wake_.wait(lock, [this] { return wanted_ > 0; });
      Job& job = *job_;
      --wanted_, ++working_;
      lock.unlock();
      std::fesetenv(&job.rounding);
      job.work();
      lock.lock();
      if (--working_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> taken_{false};
  std::mutex mutex_;
  std::condition_variable wake_, done_;
  Job* job_ = nullptr;
  Size threads_ = 0, wanted_ = 0, working_ = 0;
};

}  // namespace

void share_out(Size tasks, void (*task)(const void*, Size), const void* context) {
  // It is never destroyed, so that the process can exit while its threads sleep.
  static Pool& pool = *new Pool;
  Job job{tasks, task, context};
  pool.run(job);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace jaxrc
