// State that the whole process shares, and its log.
#pragma once

#include <pthread.h>

#include <cstdio>
#include <mutex>
#include <new>
#include <set>
#include <string>

namespace share {

/// One value, which is never destroyed, since the driver may publish while the process exits.
template <typename Value>
class PerProcess {
 public:
  static Value& get() { return current()->value; }

  /// A forked child has its parent's locks in any state and none of its threads, so it starts anew.
  static void renew_in_children() {
    current();
    pthread_atfork(nullptr, nullptr, [] {
      if (auto* fresh = new (std::nothrow) Generation{{}, current()}) current() = fresh;
    });
  }

 private:
  struct Generation {
    Value value;
    Generation* parent;  // kept, so that a leak checker does not report it
  };

  static Generation*& current() {
    static Generation* generation = new Generation{};
    return generation;
  }
};

struct Said {
  std::mutex mutex;
  std::set<std::string> lines;
};

/// Not through ROS's logging, which would publish from inside a publish.
inline void say_once(const std::string& topic, const std::string& text) {
  const std::string line = "[trt-infer share] " + topic + ": " + text + "\n";
  Said& said = PerProcess<Said>::get();
  const std::lock_guard lock(said.mutex);
  if (said.lines.insert(line).second) std::fputs(line.c_str(), stderr);
}

}  // namespace share
