// One topic's shared frames, for all of this process's publishers of it.
#pragma once

#include <chrono>
#include <mutex>

#include "parallel_copy.hpp"
#include "picture.hpp"
#include "process.hpp"

namespace share {

/// Any thread may call it. Whatever fails ends the offer for a while, and readers return to DDS.
class Offer {
 public:
  Offer(std::string topic, std::string path, std::string group)
      : topic_(std::move(topic)), path_(std::move(path)), group_(std::move(group)) {}

  size_t readers() {
    const std::lock_guard lock(mutex_);
    try {
      return count_readers();
    } catch (const std::exception& error) {
      withdraw(error.what());
      return 0;
    }
  }

  /// Whether the frame has gone to a reader. `read` gives its Picture.
  template <typename Read>
  bool send(Read read) {
    const std::lock_guard lock(mutex_);
    try {
      const int64_t sent_ns = trt_infer_ros::detail::now_ns();
      const Picture picture = read();
      FrameMessage frame = describe(picture);
      if (count_readers() == 0) return false;
      const size_t size = std::max<size_t>(frame.size, 1);
      const auto slot = server_->reserve(size, picture.is_compressed ? 2 * size : size);
      copy_(static_cast<char*>(slot->ring->memory) + slot->offset(), picture.data);
      frame.offset = slot->offset();
      frame.sent_ns = sent_ns;
      server_->offer(slot, frame, offsetof(FrameMessage, frame_id) + picture.frame_id.size());
      return true;
    } catch (const std::exception& error) {
      withdraw(error.what());
      return false;
    }
  }

  /// Until the driver's own FramePublisher, which is about to take the socket, has gone.
  void step_aside() {
    const std::lock_guard lock(mutex_);
    if (server_) withdraw("the driver offers it by itself");
    has_stepped_aside_ = true;
  }

  /// For good, as the process exits.
  void close() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      server_.reset();
      retry_at_ = Clock::time_point::max();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kRetry{2};

  size_t count_readers() {
    if (!server_ && Clock::now() >= retry_at_) {
      server_.emplace(topic_, path_, group_);
      say_once(topic_, "offered as shared frames");
    }
    return server_ ? server_->readers() : 0;
  }

  void withdraw(const std::string& reason) {
    server_.reset();
    retry_at_ = Clock::now() + kRetry;
    const std::string cause = reason.substr(0, reason.find('\n'));
    if (!has_stepped_aside_) say_once(topic_, "left to DDS, because " + cause);
  }

  const std::string topic_, path_, group_;
  std::mutex mutex_;
  std::optional<trt_infer_ros::detail::Server> server_;
  Clock::time_point retry_at_;
  bool has_stepped_aside_ = false;
  ParallelCopy copy_;
};

}  // namespace share
