// `trt-infer share` preloads this into a driver. Each function here stands in front of the one of
// its name, and the driver's call reaches that one whatever goes wrong on our side.

#include <sys/socket.h>
#include <sys/un.h>

#include "cdr.hpp"
#include "registry.hpp"

using namespace share;
using rcl::Handle;
using rcl::Status;

#define EXPORT extern "C" __attribute__((visibility("default")))
// Declares `next`, the function that this one hides.
#define NEXT(function) static rcl::Function<decltype(function)> next(#function)

namespace {

thread_local bool is_ours = false;  // whether this thread is inside `guarded`

/// Runs our own part of a call. No exception leaves it, and it leaves errno as it was.
template <typename Work>
void guarded(Work work) noexcept {
  const int error_number = errno;
  const bool was_ours = std::exchange(is_ours, true);
  int cancelling;  // a thread that is cancelled in here would end the process
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
  try {
    work();
  } catch (...) {
    static std::atomic<bool> has_said{false};
    if (!has_said.exchange(true)) std::fputs("[trt-infer share] a call was left to DDS\n", stderr);
  }
  pthread_setcancelstate(cancelling, nullptr);
  is_ours = was_ours;
  errno = error_number;
}

std::shared_ptr<Publisher> find_publisher(const Handle* handle) {
  return handle ? Registry::get().publishers.find(handle->impl) : nullptr;
}

/// Whether DDS has a duty beyond today's subscribers: to later ones, or to a deadline or a lease.
bool always_needs_dds(const Handle* publisher) {
  const rcl::Qos& qos = *rcl::actual_qos(publisher);
  const bool has_deadline = (qos.deadline.sec || qos.deadline.nsec) && qos.deadline.sec < INT32_MAX;
  return qos.durability != rcl::kVolatile || has_deadline ||
         qos.liveliness > rcl::kAutomaticLiveliness;
}

size_t domain_of(const void* node) {
  size_t domain = 0;
  if (rcl::domain_id(node, &domain) == rcl::kOk) return domain;
  rcl::reset_error();
  throw std::runtime_error("its node is in no domain");
}

void add_publisher(const Handle* handle, const void* node, const TypeSupport& type) {
  const std::string topic = rcl::topic_name(handle);
  try {
    const auto layout = Layout::of(type);
    if (!layout) return;
    const Origin origin{rcl::rmw_node(node), &type};
    Registry::get().add(handle->impl, topic, domain_of(node), *layout, origin,
                        always_needs_dds(handle));
  } catch (const std::exception& error) {
    say_once(topic, std::string("left to DDS, because ") + error.what());
  }
}

/// Only DDS can raise a `matched` event. So when a reader has gone, a subscription comes and goes.
void report_lost_readers(const Handle* handle, Publisher& publisher) {
  if (publisher.readers_reported == 0) return;
  const size_t readers = publisher.offer->readers();
  if (publisher.readers_reported.exchange(readers) <= readers) return;
  const auto [node, type] = publisher.origin;
  const void* const default_options[32] = {};
  void* subscription = rcl::create_subscription(node, type, rcl::topic_name(handle),
                                                rcl::actual_qos(handle), default_options);
  if (!subscription || rcl::destroy_subscription(node, subscription) != rcl::kOk)
    rcl::reset_error();
}

/// Offers the message that `read` makes a Picture of. True if DDS then need not have it.
template <typename Read>
bool is_delivered(const Handle* handle, Read read) noexcept {
  bool delivered = false;
  guarded([&] {
    const auto publisher = find_publisher(handle);
    if (!publisher) return;
    size_t subscribers = 0;
    const bool is_shut_down = rcl::subscription_count(handle, &subscribers) != rcl::kOk;
    if (is_shut_down) return rcl::reset_error();
    const bool is_sent = publisher->offer->send([&] { return read(publisher->layout); });
    delivered = is_sent && subscribers == 0 && !publisher->always_needs_dds;
    report_lost_readers(handle, *publisher);
  });
  return delivered;
}

__attribute__((constructor)) void watch_for_forks() {
  guarded([] {
    PerProcess<Registry>::renew_in_children();
    PerProcess<Said>::renew_in_children();
  });
}

/// A driver need not destroy its publishers before it exits.
__attribute__((destructor)) void remove_sockets() {
  guarded([] {
    for (const auto& [_, offer] : Registry::get().offers.all()) offer->close();
  });
}

}  // namespace

// Publishers, as they come and go.

EXPORT Status rcl_publisher_init(Handle* publisher, const void* node, const TypeSupport* type,
                                 const char* topic, const void* options) {
  NEXT(rcl_publisher_init);
  const Status status = next(publisher, node, type, topic, options);
  if (status == rcl::kOk) guarded([&] { add_publisher(publisher, node, *type); });
  return status;
}

EXPORT Status rcl_publisher_fini(Handle* publisher, void* node) {
  NEXT(rcl_publisher_fini);
  if (publisher) guarded([&] { Registry::get().remove(publisher->impl); });
  return next(publisher, node);
}

// Publishing.

EXPORT Status rcl_publish(const Handle* publisher, const void* message, void* allocation) {
  NEXT(rcl_publish);
  const auto read = [&](const Layout& layout) { return layout.read(message); };
  if (message && is_delivered(publisher, read)) return rcl::kOk;
  return next(publisher, message, allocation);
}

EXPORT Status rcl_publish_serialized_message(const Handle* publisher,
                                             const rcl::Serialized* message, void* allocation) {
  NEXT(rcl_publish_serialized_message);
  const auto read = [&](const Layout& layout) {
    const std::string_view bytes(reinterpret_cast<const char*>(message->buffer), message->length);
    return read_cdr(bytes, layout.is_compressed());
  };
  if (message && message->buffer && is_delivered(publisher, read)) return rcl::kOk;
  return next(publisher, message, allocation);
}

/// The middleware always gets its loan back, and publishing that copies nothing.
EXPORT Status rcl_publish_loaned_message(const Handle* publisher, void* message, void* allocation) {
  NEXT(rcl_publish_loaned_message);
  if (message) is_delivered(publisher, [&](const Layout& layout) { return layout.read(message); });
  return next(publisher, message, allocation);
}

// The three ways in which a driver counts its subscribers.

EXPORT Status rcl_publisher_get_subscription_count(const Handle* handle, size_t* count) {
  NEXT(rcl_publisher_get_subscription_count);
  const Status status = next(handle, count);
  if (status != rcl::kOk) return status;
  guarded([&] {
    const auto publisher = find_publisher(handle);
    if (!publisher) return;
    *count += publisher->offer->readers();
    report_lost_readers(handle, *publisher);
  });
  return status;
}

EXPORT Status rcl_count_subscribers(const void* node, const char* topic, size_t* count) {
  NEXT(rcl_count_subscribers);
  const Status status = next(node, topic, count);
  if (status != rcl::kOk) return status;
  guarded([&] {
    const std::string path = trt_infer_ros::detail::socket_path(topic, domain_of(node));
    if (const auto offer = Registry::get().offers.find(path)) *count += offer->readers();
  });
  return status;
}

EXPORT Status rcl_publisher_event_init(Handle* event, const Handle* handle, int type) {
  NEXT(rcl_publisher_event_init);
  const Status status = next(event, handle, type);
  if (status != rcl::kOk || type != rcl::kPublisherMatched) return status;
  guarded([&] {
    if (const auto publisher = find_publisher(handle))
      Registry::get().events.insert(event->impl,
                                    std::make_shared<MatchedEvent>(MatchedEvent{publisher}));
  });
  return status;
}

EXPORT Status rcl_event_fini(Handle* event) {
  NEXT(rcl_event_fini);
  if (event) guarded([&] { Registry::get().events.remove(event->impl); });
  return next(event);
}

/// A node that leaves DDS for shared frames has not left.
EXPORT Status rcl_take_event(const Handle* handle, void* report) {
  NEXT(rcl_take_event);
  const Status status = next(handle, report);
  if (status != rcl::kOk) return status;
  guarded([&] {
    const auto event = Registry::get().events.find(handle->impl);
    const auto publisher = event ? event->publisher.lock() : nullptr;
    if (!publisher) return;
    const size_t before = std::exchange(event->readers, publisher->offer->readers());
    publisher->readers_reported = event->readers;
    auto& matched = *static_cast<rcl::Matched*>(report);
    matched.current_count += event->readers;
    matched.current_count_change += static_cast<int32_t>(event->readers - before);
  });
  return status;
}

// A driver that has a FramePublisher of its own first tries whether the topic's socket is taken.

EXPORT int connect(int socket, const sockaddr* address, socklen_t size) {
  NEXT(connect);
  if (address && size > offsetof(sockaddr_un, sun_path) && address->sa_family == AF_UNIX) {
    const char* start = reinterpret_cast<const sockaddr_un*>(address)->sun_path;
    const std::string_view path(start, strnlen(start, size - offsetof(sockaddr_un, sun_path)));
    if (starts_with(path, trt_infer_ros::detail::kSocketPrefix) && !is_ours)
      guarded([&] {
        if (const auto offer = Registry::get().offers.find(std::string(path))) offer->step_aside();
      });
  }
  return next(socket, address, size);
}
