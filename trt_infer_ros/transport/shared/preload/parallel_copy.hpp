// One core cannot fill a memory bus, so several copy a large frame sooner, in no more CPU time.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

namespace share {

/// One thread at a time may call it. That thread copies too, and takes what no helper has begun.
class ParallelCopy {
 public:
  ~ParallelCopy() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_all();
    for (std::thread& helper : helpers_) helper.join();
  }

  void operator()(char* target, std::string_view source) {
    if (source.size() < kSmallest) {
      source.copy(target, source.size());
      return;
    }
    if (!has_started_) start_helpers();
    std::unique_lock lock(mutex_);
    target_ = target;
    rest_ = source;
    has_work_.notify_all();
    copy_chunks(lock);
    is_done_.wait(lock, [this] { return copying_ == 0; });
  }

 private:
  static constexpr size_t kChunk = 256 << 10, kSmallest = 4 * kChunk;
  static constexpr int kMostHelpers = 3;

  void start_helpers() {
    has_started_ = true;
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) return;
    const int count = std::min(CPU_COUNT(&cores) / 2, kMostHelpers);
    helpers_.reserve(count);
    sigset_t all, before;  // the driver's signals must go to its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (int n = 0; n < count; ++n) helpers_.emplace_back([this] { help(); });
    } catch (const std::exception&) {  // fewer will do
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void help() {
    pthread_setname_np(pthread_self(), "trt-infer-copy");
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
      copy_chunks(lock);
      is_done_.notify_one();
      has_work_.wait(lock, [this] { return is_stopping_ || !rest_.empty(); });
    }
  }

  void copy_chunks(std::unique_lock<std::mutex>& lock) {
    while (!rest_.empty()) {
      const std::string_view chunk = rest_.substr(0, kChunk);
      char* const target = target_;
      rest_.remove_prefix(chunk.size());
      target_ += chunk.size();
      ++copying_;
      lock.unlock();
      std::memcpy(target, chunk.data(), chunk.size());
      lock.lock();
      --copying_;
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_, is_done_;
  char* target_ = nullptr;
  std::string_view rest_;  // of the source
  int copying_ = 0;        // threads
  bool has_started_ = false, is_stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace share
