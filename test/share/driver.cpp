// A driver on the real rcl that obeys one command a line, and knows nothing of `trt-infer share`.

#include <dlfcn.h>
#include <sys/wait.h>

#include <cstring>
#include <iostream>
#include <sstream>
#include <thread>

#include <trt_infer_ros/frame_publisher.hpp>

#include "bare_rcl.hpp"

using rcl::Opaque;

extern "C" {
int rcl_publish_serialized_message(const Opaque*, const void*, void*);
int rcl_publish_loaned_message(const Opaque*, void*, void*);
int rcl_count_subscribers(const Opaque*, const char*, size_t*);
bool rcutils_error_is_set();

static std::atomic<int> given_to_dds{0};

/// The third field of an rmw_publisher_t. Cyclone DDS's own announcements pass through here too.
static const char* topic_of(const void* publisher) {
  return static_cast<const char* const*>(publisher)[2];
}

int rmw_publish(const void* publisher, const void* message, void* allocation) {
  static const auto next = reinterpret_cast<decltype(&rmw_publish)>(dlsym(RTLD_NEXT, __func__));
  if (!std::strstr(topic_of(publisher), "ros_discovery_info")) ++given_to_dds;
  return next(publisher, message, allocation);
}

/// Neither DDS lends a message of no fixed size, so this stands in for a middleware that does.
int rmw_publish_loaned_message(const void* publisher, void* message, void* allocation) {
  return rmw_publish(publisher, message, allocation);
}
}

static std::optional<rcl::Node> node;
static std::map<std::string, rcl::Publisher> publishers;
static std::optional<trt_infer_ros::FramePublisher> own_frames;

static std::vector<uint8_t> pattern(size_t size, int64_t stamp) {
  std::vector<uint8_t> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = (i + stamp) % 251;
  return bytes;
}

static rcl::Image image(uint32_t stamp, uint32_t width, uint32_t height) {
  const rcl::Header header{0, stamp, "a_frame_id_that_is_too_long_to_lie_in_the_string"};
  return {header, height, width, "rgb8", 0, 3 * width, pattern(3 * width * height, stamp)};
}

static void open(const std::string& name, std::istream& words) {
  std::string topic, kind;
  words >> topic >> kind;
  rcl::PublisherOptions options = rcl::rcl_publisher_get_default_options();
  if (kind == "latched") options.durability = 1;
  if (kind == "deadline") options.deadline_s = 100;
  const void* type =
      kind == "jpeg" ? rcl::TYPE_SUPPORT(cpp, CompressedImage)() : rcl::TYPE_SUPPORT(cpp, Image)();
  publishers.try_emplace(name, *node, type, topic, options);
}

static void fork_and_exit(const rcl::Publisher& publisher) {
  const pid_t child = fork();
  if (child == 0) _exit(publisher.subscribers() == 0 ? 0 : 1);  // the readers are its parent's
  int status = 0;
  waitpid(child, &status, 0);
  rcl::check(status);
}

/// Threads publish on one topic, through one publisher and through others that come and go.
static void storm(const rcl::Publisher& lasting, const std::string& topic) {
  std::vector<std::thread> threads;
  for (uint32_t first : {0, 100})
    threads.emplace_back([&, first] {
      for (uint32_t n = first; n < first + 40; ++n) {
        const rcl::Image frame = image(n, 640, 560 + n % 100 / 10);
        if (lasting.subscribers()) lasting.publish(&frame);
      }
    });
  std::mutex creating;  // rcl's own rule
  for (const std::string& name : {topic, topic + "_other", topic + "_other"})
    threads.emplace_back([&, name] {
      for (uint32_t n = 200; n < 210; ++n) {
        std::unique_lock lock(creating);  // and held again as the publisher goes
        const rcl::Publisher brief(*node, rcl::TYPE_SUPPORT(cpp, Image)(), name);
        lock.unlock();
        const rcl::Image frame = image(n, 64, 48);
        brief.publish(&frame);
        size_t count;
        rcl::check(rcl_count_subscribers(&node->handle, (topic + "_other").c_str(), &count));
        lock.lock();
      }
    });
  for (int n = 0; n < 5; ++n) {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
  }
  for (auto& thread : threads) thread.join();
}

static std::string run(const std::string& command, const std::string& name, std::istream& words) {
  std::string text;
  uint32_t stamp = 0, width = 0, height = 0;
  if (command == "open") {
    open(name, words);
  } else if (command == "close") {
    publishers.erase(name);
  } else if (command == "send" || command == "loan") {
    words >> stamp >> width >> height >> text;
    rcl::Image frame = image(stamp, width, height);
    if (text == "before_1970") frame.header.sec = -1;
    if (command == "send")
      publishers.at(name).publish(&frame);
    else
      rcl::check(rcl_publish_loaned_message(&publishers.at(name).handle, &frame, nullptr));
  } else if (command == "jpeg") {
    words >> stamp >> std::ws;
    std::getline(words, text);
    const rcl::CompressedImage frame{{0, stamp, "cam"}, text, pattern(5000, stamp)};
    publishers.at(name).publish(&frame);
  } else if (command == "serialised") {
    words >> text;
    std::vector<uint8_t> bytes(text.size() / 2);
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::stoi(text.substr(2 * i, 2), 0, 16);
    const struct {
      uint8_t* buffer;
      size_t length, capacity;
      rcl::Allocator allocator;
    } message{bytes.data(), bytes.size(), bytes.size(), rcl::rcutils_get_default_allocator()};
    rcl::check(rcl_publish_serialized_message(&publishers.at(name).handle, &message, nullptr));
  } else if (command == "subscribers") {
    return std::to_string(publishers.at(name).subscribers());
  } else if (command == "count") {
    size_t count = 0;
    rcl::check(rcl_count_subscribers(&node->handle, name.c_str(), &count));
    return std::to_string(count);
  } else if (command == "given_to_dds") {
    return std::to_string(given_to_dds.exchange(0));
  } else if (command == "own_frames") {
    if (!own_frames)
      own_frames.emplace(name);
    else
      own_frames->publish(pattern(48, 9).data(), {4, 4, "rgb8"}, {"own", 9});
  } else if (command == "limit_files") {
    const rlimit limit{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
  } else if (command == "fork") {
    fork_and_exit(publishers.at(name));
  } else if (command == "storm") {
    words >> text;
    storm(publishers.at(name), text);
  } else {
    return "unknown";
  }
  return rcutils_error_is_set() ? "an error was left in rcl" : "ok";
}

int main() {
  node.emplace();
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string command, name;
    words >> command >> name;
    std::cout << run(command, name, words) << std::endl;
  }
  publishers.clear();
  node.reset();
}
