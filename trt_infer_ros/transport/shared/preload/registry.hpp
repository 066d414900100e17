// The image publishers of this process.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <shared_mutex>

#include "layout.hpp"
#include "offer.hpp"

namespace share {

/// What a publisher was made with.
struct Origin {
  void* rmw_node;
  const TypeSupport* type;
};

struct Publisher {
  Layout layout;
  Origin origin;
  bool always_needs_dds;
  std::shared_ptr<Offer> offer;
  std::atomic<size_t> readers_reported{0};  // by its `matched` event, if it has one
};

/// A publisher's `matched` event, by which a lazy driver may count its subscribers.
struct MatchedEvent {
  std::weak_ptr<Publisher> publisher;
  size_t readers = 0;  // at its last report
};

/// A map that many threads read, and that a publish never waits long for.
template <typename Key, typename Value>
class Table {
 public:
  std::shared_ptr<Value> find(const Key& key) const {
    const std::shared_lock lock(mutex_);
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : found->second;
  }

  void insert(const Key& key, std::shared_ptr<Value> value) {
    const std::lock_guard lock(mutex_);
    values_[key].swap(value);
  }

  /// The caller lets go of it, outside the lock.
  std::shared_ptr<Value> remove(const Key& key) {
    const std::lock_guard lock(mutex_);
    auto node = values_.extract(key);
    return node ? std::move(node.mapped()) : nullptr;
  }

  std::map<Key, std::shared_ptr<Value>> all() const {
    const std::shared_lock lock(mutex_);
    return values_;
  }

 private:
  mutable std::shared_mutex mutex_;
  std::map<Key, std::shared_ptr<Value>> values_;
};

class Registry {
 public:
  static Registry& get() { return PerProcess<Registry>::get(); }

  void add(const void* key, const std::string& topic, size_t domain, const Layout& layout,
           Origin origin, bool always_needs_dds) {
    if (!is_chosen(topic)) return say_once(topic, "left to DDS, because --topics does not name it");
    const std::string path = trt_infer_ros::detail::socket_path(topic, domain);
    const std::lock_guard lock(changing_);
    std::shared_ptr<Offer> offer = offers.find(path);
    if (!offer) offer = std::make_shared<Offer>(topic, path, setting("TRT_INFER_SHARE_GROUP"));
    offers.insert(path, offer);
    std::shared_ptr<Publisher> added(new Publisher{layout, origin, always_needs_dds, offer});
    publishers.insert(key, std::move(added));
    offer->readers();  // which opens its socket
  }

  void remove(const void* key) {
    const std::lock_guard lock(changing_);
    const std::shared_ptr<Publisher> gone = publishers.remove(key);
    if (!gone) return;
    for (const auto& [_, other] : publishers.all())
      if (other->offer == gone->offer) return;
    for (const auto& [path, offer] : offers.all())
      if (offer == gone->offer) offers.remove(path);
  }

  Table<const void*, Publisher> publishers;  // by their `impl`
  Table<const void*, MatchedEvent> events;   // likewise
  Table<std::string, Offer> offers;          // by their sockets' paths

 private:
  static std::string setting(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
  }

  static bool is_chosen(const std::string& topic) {
    const std::string chosen = setting("TRT_INFER_SHARE_TOPICS");
    return chosen.empty() || ("," + chosen + ",").find("," + topic + ",") != std::string::npos;
  }

  std::mutex changing_;
};

}  // namespace share
