// What a C++ camera driver needs of rcl and of sensor_msgs, linked against the real libraries.
// They are declared here because the ROS 2 that scripts/run downloads has no headers.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace rcl {

/// Room for any of rcl's structures that the driver only passes on.
struct Opaque {
  void* words[64] = {};
};

struct Allocator {
  void* words[5];
};

struct PublisherOptions {
  int history;
  size_t depth;
  int reliability, durability;
  uint64_t deadline_s, deadline_ns;
  Opaque rest;
};

struct Header {
  int32_t sec = 0;
  uint32_t nanosec = 0;
  std::string frame_id;
};

struct Image {
  Header header;
  uint32_t height = 0, width = 0;
  std::string encoding;
  uint8_t is_bigendian = 0;
  uint32_t step = 0;
  std::vector<uint8_t> data;
};

struct CompressedImage {
  Header header;
  std::string format;
  std::vector<uint8_t> data;
};

#define TYPE_SUPPORT(language, name) \
  rosidl_typesupport_##language##__get_message_type_support_handle__sensor_msgs__msg__##name

extern "C" {
const void* TYPE_SUPPORT(cpp, Image)();
const void* TYPE_SUPPORT(cpp, CompressedImage)();
Allocator rcutils_get_default_allocator();
Opaque rcl_node_get_default_options();
PublisherOptions rcl_publisher_get_default_options();
int rcl_init_options_init(Opaque*, Allocator);
int rcl_init_options_fini(Opaque*);
int rcl_init(int, const char* const*, const Opaque* options, Opaque* context);
int rcl_shutdown(Opaque* context);
int rcl_context_fini(Opaque*);
int rcl_node_init(Opaque*, const char* name, const char* space, Opaque* context, const Opaque*);
int rcl_node_fini(Opaque*);
int rcl_publisher_init(Opaque*, const Opaque* node, const void* type, const char* topic,
                       const PublisherOptions*);
int rcl_publisher_fini(Opaque*, Opaque* node);
int rcl_publisher_get_subscription_count(const Opaque*, size_t*);
int rcl_publish(const Opaque*, const void* message, void*);
}

inline void check(int status) {
  if (status) throw std::runtime_error("rcl has failed with status " + std::to_string(status));
}

struct Node {
  Node() {
    Opaque options;
    check(rcl_init_options_init(&options, rcutils_get_default_allocator()));
    check(rcl_init(0, nullptr, &options, &context));
    check(rcl_init_options_fini(&options));
    const Opaque node_options = rcl_node_get_default_options();
    check(rcl_node_init(&handle, "driver", "", &context, &node_options));
  }
  ~Node() {
    rcl_node_fini(&handle);
    rcl_shutdown(&context);
    rcl_context_fini(&context);
  }

  Opaque context, handle;
};

struct Publisher {
  Publisher(Node& owner, const void* type, const std::string& topic,
            const PublisherOptions& options = rcl_publisher_get_default_options())
      : node(owner) {
    check(rcl_publisher_init(&handle, &node.handle, type, topic.c_str(), &options));
  }
  Publisher(const Publisher&) = delete;
  ~Publisher() { rcl_publisher_fini(&handle, &node.handle); }

  size_t subscribers() const {
    size_t count = 0;
    check(rcl_publisher_get_subscription_count(&handle, &count));
    return count;
  }

  void publish(const void* message) const { check(rcl_publish(&handle, message, nullptr)); }

  Node& node;
  Opaque handle;
};

}  // namespace rcl
