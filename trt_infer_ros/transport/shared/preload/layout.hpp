// Where an image's fields lie in a C or C++ message, by ROS's introspection type support.
#pragma once

#include <cstring>
#include <optional>

#include "picture.hpp"
#include "rcl.hpp"

namespace share {

/// The start of rosidl_message_type_support_t.
struct TypeSupport {
  const char* identifier;
  const void* data;
  const TypeSupport* (*find)(const TypeSupport*, const char* identifier);
};

namespace introspection {

enum Type : uint8_t { kUint8 = 8, kUint32 = 12, kInt32 = 13, kString = 16, kMessage = 18 };

/// MessageMember, which is the same for C and C++.
struct Member {
  const char* name;
  uint8_t type;
  size_t string_upper_bound;
  const TypeSupport* nested;
  bool flags[2];  // is_array on Humble; is_key and is_array after it
  size_t array_size;
  bool is_upper_bound;
  uint32_t offset;
  const void* default_value;
  size_t (*size)(const void* sequence);
  const void* (*element)(const void* sequence, size_t index);
  void* writing_functions[4];
};

/// The start of MessageMembers.
struct Members {
  const char *scope, *name;
  uint32_t count;
  size_t size;
  // Jazzy has put a flag before the pointer. It is false for these messages, and so reads as null.
  const Member *on_humble, *after_humble;
};

/// One field, at an offset from the start of the outermost message.
struct Field {
  size_t offset = 0;
  size_t room = 0;  // up to the next field
  const Member* member = nullptr;
};

constexpr const char* kUnknown = "this ROS 2 lays the message out in an unknown way";

inline Field find(const Members& message, size_t start, std::string_view name, Type type) {
  const Member* members = message.on_humble ? message.on_humble : message.after_humble;
  for (uint32_t index = 0; index < message.count; ++index) {
    const Member& member = members[index];
    Dl_info library;  // a later release may have larger members, and then this is no pointer
    require(dladdr(&member, &library) && dladdr(member.name, &library), kUnknown);
    if (member.name != name) continue;
    require(member.type == type, kUnknown);
    const size_t end = index + 1 < message.count ? members[index + 1].offset : message.size;
    return {start + member.offset, end - member.offset, &member};
  }
  throw std::runtime_error(kUnknown);
}

inline Field find(const Field& parent, std::string_view name, Type type) {
  return find(*static_cast<const Members*>(parent.member->nested->data), parent.offset, name, type);
}

}  // namespace introspection

class Layout {
 public:
  /// None for any other type than the two images. It throws if one of those cannot be read.
  static std::optional<Layout> of(const TypeSupport& type) {
    const std::string_view identifier = type.identifier;
    const bool is_cpp = identifier.find("_cpp") != identifier.npos;
    const TypeSupport* found = type.find(&type, is_cpp ? "rosidl_typesupport_introspection_cpp"
                                                       : "rosidl_typesupport_introspection_c");
    if (!found) rcl::reset_error();
    require(found, "its type has no introspection type support");
    const auto& message = *static_cast<const introspection::Members*>(found->data);
    const std::string_view name = message.name, scope = message.scope;
    if (scope != (is_cpp ? "sensor_msgs::msg" : "sensor_msgs__msg")) return {};
    if (name != "Image" && name != "CompressedImage") return {};
    return Layout(message, is_cpp, name == "CompressedImage");
  }

  bool is_compressed() const { return is_compressed_; }

  Picture read(const void* message) const {
    const char* start = static_cast<const char*>(message);
    Picture picture;
    picture.is_compressed = is_compressed_;
    picture.sec = value<int32_t>(start, sec_);
    picture.nanosec = value<uint32_t>(start, nanosec_);
    picture.frame_id = text(start, frame_id_);
    picture.encoding = text(start, encoding_);
    if (!is_compressed_) {
      picture.height = value<uint32_t>(start, height_);
      picture.width = value<uint32_t>(start, width_);
      picture.step = value<uint32_t>(start, step_);
      picture.is_bigendian = value<uint8_t>(start, is_bigendian_);
    }
    const void* data = start + data_.offset;
    if (const size_t size = data_.member->size(data))
      picture.data = {static_cast<const char*>(data_.member->element(data, 0)), size};
    return picture;
  }

 private:
  using Field = introspection::Field;

  /// rosidl_runtime_c__String.
  struct CString {
    const char* data;
    size_t size, capacity;
  };

  Layout(const introspection::Members& message, bool is_cpp, bool is_compressed)
      : is_cpp_(is_cpp), is_compressed_(is_compressed) {
    using namespace introspection;
    const Field header = find(message, 0, "header", kMessage);
    const Field stamp = find(header, "stamp", kMessage);
    sec_ = find(stamp, "sec", kInt32);
    nanosec_ = find(stamp, "nanosec", kUint32);
    frame_id_ = find(header, "frame_id", kString);
    encoding_ = find(message, 0, is_compressed ? "format" : "encoding", kString);
    data_ = find(message, 0, "data", kUint8);
    if (!is_compressed) {
      height_ = find(message, 0, "height", kUint32);
      width_ = find(message, 0, "width", kUint32);
      step_ = find(message, 0, "step", kUint32);
      is_bigendian_ = find(message, 0, "is_bigendian", kUint8);
    }
    require(data_.member->size && data_.member->element, kUnknown);
    require(frame_id_.room == (is_cpp ? sizeof(std::string) : sizeof(CString)),
            "its strings are those of another C++ library than the compiler's");
  }

  template <typename Value>
  static const Value& value(const char* message, const Field& field) {
    return *reinterpret_cast<const Value*>(message + field.offset);
  }

  std::string_view text(const char* message, const Field& field) const {
    if (is_cpp_) return value<std::string>(message, field);
    const CString& string = value<CString>(message, field);
    require(string.data, "one of its strings is a null pointer");
    return {string.data, strnlen(string.data, string.size)};
  }

  bool is_cpp_, is_compressed_;
  Field sec_, nanosec_, frame_id_, height_, width_, encoding_, is_bigendian_, step_, data_;
};

}  // namespace share
