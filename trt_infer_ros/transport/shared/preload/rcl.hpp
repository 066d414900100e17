// The few parts of rcl's binary interface that the library uses, the same from Humble to Kilted.
// No ROS header is included, so one build serves every distribution.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace share::rcl {

using Status = int32_t;
constexpr Status kOk = 0;

/// rcl_publisher_t and rcl_event_t. A C program may move one, so only `impl` identifies it.
struct Handle {
  void* impl;
};

/// The start of rcl_serialized_message_t.
struct Serialized {
  const uint8_t* buffer;
  size_t length;
};

/// The start of rmw_qos_profile_t.
struct Qos {
  struct Duration {
    uint64_t sec, nsec;
  };
  int history;
  size_t depth;
  int reliability, durability;
  Duration deadline, lifespan;
  int liveliness;
};
constexpr int kVolatile = 2, kAutomaticLiveliness = 1;

/// rmw_matched_status_t, and its rcl_publisher_event_type_t. Humble has neither.
struct Matched {
  size_t total_count, total_count_change, current_count;
  int32_t current_count_change;
};
constexpr int kPublisherMatched = 4;

/// The librcl that is loaded, under whatever name and however privately.
inline void* find_library() {
  std::vector<std::string> names;
  const auto note = [](dl_phdr_info* object, size_t, void* names) {
    try {
      static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
      return 0;
    } catch (...) {  // or the loader would stay locked
      return 1;
    }
  };
  dl_iterate_phdr(note, &names);
  for (const std::string& name : names) {
    void* object = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!object) continue;
    Dl_info owner;
    void* function = dlsym(object, "rcl_get_zero_initialized_publisher");
    const bool is_found = function && dladdr(function, &owner);
    dlclose(object);
    if (is_found) return dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }
  return nullptr;
}

/// The function that a call would have reached without this library.
inline void* find(const char* name) noexcept {
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  // Python and component containers load libraries privately, where RTLD_NEXT does not look.
  void* library = find_library();
  void* function = library ? dlsym(library, name) : nullptr;
  dlerror();  // the driver must not find our failed searches there
  return function;
}

/// Found at its first call, without a lock: the caller may be inside the loader, which has one.
template <typename Signature>
class Function {
 public:
  constexpr explicit Function(const char* name) : name_(name) {}

  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    if (!address_) address_ = find(name_);
    return reinterpret_cast<Signature*>(address_.load())(arguments...);
  }

 private:
  const char* name_;
  std::atomic<void*> address_{nullptr};
};

/// Forgets the error of a call that the driver did not make.
inline Function<void()> reset_error("rcutils_reset_error");
inline Function<const char*(const Handle*)> topic_name("rcl_publisher_get_topic_name");
inline Function<const Qos*(const Handle*)> actual_qos("rcl_publisher_get_actual_qos");
inline Function<Status(const void* node, size_t*)> domain_id("rcl_node_get_domain_id");
inline Function<Status(const Handle*, size_t*)> subscription_count(
    "rcl_publisher_get_subscription_count");
inline Function<void*(const void* node)> rmw_node("rcl_node_get_rmw_handle");
inline Function<void*(void* node, const void* type, const char*, const Qos*, const void* options)>
    create_subscription("rmw_create_subscription");
inline Function<Status(void* node, void*)> destroy_subscription("rmw_destroy_subscription");

}  // namespace share::rcl
