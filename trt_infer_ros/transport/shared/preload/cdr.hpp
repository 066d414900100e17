// Reads an image that was published already serialised. Mirrors messages/cdr.py.
#pragma once

#include <cstring>

#include "picture.hpp"

namespace share {

class CdrReader {
 public:
  explicit CdrReader(std::string_view message) {
    require(message.size() >= 4 && message[0] == 0 && (message[1] & ~1) == 0,
            "it is not serialised as plain CDR");
    is_little_endian_ = message[1];
    body_ = message.substr(4);
  }

  uint8_t uint8() { return take(1)[0]; }

  uint32_t uint32() {
    take(-position_ % 4);
    uint32_t number;
    std::memcpy(&number, take(4).data(), 4);
    return is_little_endian_ ? number : __builtin_bswap32(number);
  }

  std::string_view octets() { return take(uint32()); }

  std::string_view string() {
    const std::string_view text = octets();
    return text.substr(0, text.size() - 1);  // without its closing zero
  }

 private:
  std::string_view take(size_t size) {
    require(size <= body_.size() - position_, "its serialised form is cut short");
    position_ += size;
    return body_.substr(position_ - size, size);
  }

  bool is_little_endian_;
  std::string_view body_;
  size_t position_ = 0;
};

inline Picture read_cdr(std::string_view message, bool is_compressed) {
  CdrReader reader(message);
  Picture picture;
  picture.is_compressed = is_compressed;
  picture.sec = static_cast<int32_t>(reader.uint32());
  picture.nanosec = reader.uint32();
  picture.frame_id = reader.string();
  if (is_compressed) {
    picture.encoding = reader.string();
  } else {
    picture.height = reader.uint32();
    picture.width = reader.uint32();
    picture.encoding = reader.string();
    picture.is_bigendian = reader.uint8();
    picture.step = reader.uint32();
  }
  picture.data = reader.octets();
  return picture;
}

}  // namespace share
