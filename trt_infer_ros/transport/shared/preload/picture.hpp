// An Image or a CompressedImage, whichever form it was published in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <trt_infer_ros/frame_publisher.hpp>

namespace share {

using FrameMessage = trt_infer_ros::detail::FrameMessage;

/// Views of a message's fields.
struct Picture {
  bool is_compressed = false;
  int32_t sec = 0;
  uint32_t nanosec = 0;
  std::string_view frame_id;
  uint32_t height = 0, width = 0, step = 0;
  uint8_t is_bigendian = 0;
  std::string_view encoding;  // of a compressed one, its `format`
  std::string_view data;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

/// Whether the JPEG means the same without its `format`, which a shared frame does not carry.
inline bool is_plain_jpeg(const Picture& picture) {
  const std::string_view format = picture.encoding;
  const auto is = [&](std::string_view text) { return format == text; };
  const auto has = [&](std::string_view text) { return format.find(text) != format.npos; };
  if (is("")) return starts_with(picture.data, "\xFF\xD8");
  if (is("jpeg") || is("jpg") || is("mjpeg") || is("JPEG") || is("image/jpeg")) return true;
  // image_transport writes "ORIGINAL; jpeg compressed STORED".
  if (starts_with(format, "mono") || starts_with(format, "8UC1")) return has("; jpeg compressed");
  return has("; jpeg compressed bgr") && !starts_with(format, "16U") && !starts_with(format, "32F");
}

/// The notice of a shared frame, but for its place and time. It throws if none can say the same.
///
/// The pixels are not judged here: the node does that as it would over DDS, with its own settings.
inline FrameMessage describe(const Picture& picture) {
  FrameMessage frame{};
  if (picture.is_compressed) require(is_plain_jpeg(picture), "its format is not plain JPEG");
  const std::string_view encoding = picture.is_compressed ? "jpeg" : picture.encoding;
  const auto is_ascii = [](char c) { return c >= ' ' && c <= '~'; };
  require(encoding.size() <= sizeof frame.encoding &&
              std::all_of(encoding.begin(), encoding.end(), is_ascii) &&
              (picture.is_compressed || encoding != "jpeg"),
          "its encoding is not the name of one");
  require(picture.frame_id.size() < sizeof frame.frame_id, "its frame_id has over 255 bytes");
  require(picture.sec >= 0 && picture.nanosec < 1'000'000'000, "its stamp is out of range");
  frame.start.kind = trt_infer_ros::detail::kFrame;
  frame.size = picture.data.size();
  frame.stamp_ns = picture.sec * int64_t{1'000'000'000} + picture.nanosec;
  frame.width = picture.width;
  frame.height = picture.height;
  frame.step = picture.step;
  frame.flags = picture.is_bigendian != 0;
  encoding.copy(frame.encoding, sizeof frame.encoding);
  picture.frame_id.copy(frame.frame_id, sizeof frame.frame_id);
  return frame;
}

}  // namespace share
