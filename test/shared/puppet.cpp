// The camera of puppet.py, in C++.

#include <trt_infer_ros/frame_publisher.hpp>

#include <iostream>
#include <sstream>
#include <thread>

using namespace trt_infer_ros;

static std::optional<FramePublisher> frames;
static std::optional<Loan> kept;

static void fill(uint8_t* data, size_t size, int64_t stamp) {
  for (size_t i = 0; i < size; ++i) data[i] = (i + stamp) % 251;
}

static void lend(const Format& format, int64_t stamp, const std::string& frame_id = "") {
  Loan frame = frames->loan(format);
  fill(frame.data(), frame.size(), stamp);
  frame.publish({frame_id, stamp});
}

static void obey(const std::string& line);

static std::string run(const std::string& name, std::istream& words) {
  std::string text, group;
  int64_t stamp = 0;
  size_t size = 0;
  if (name == "become") {
    uid_t user;
    words >> user;
    std::vector<gid_t> groups;
    for (gid_t each; words >> each;) groups.push_back(each);
    if (setgroups(groups.size(), groups.data()) || setgid(user) || setuid(user)) return "failed";
  } else if (name == "open") {
    words >> text >> group;
    frames.emplace(text, group);
  } else if (name == "close") {
    frames.reset();
  } else if (name == "readers") {
    return std::to_string(frames->readers());
  } else if (name == "loan" || name == "copy") {
    Format format;
    words >> format.width >> format.height >> format.encoding >> format.step >> stamp >> text;
    if (name == "loan") return lend(format, stamp, text), "ok";
    std::vector<uint8_t> pixels(format.step * format.height * 3);
    fill(pixels.data(), pixels.size(), stamp);
    frames->publish(pixels.data(), format, {text, stamp});
  } else if (name == "coded") {
    Format format{4, 4, "yuyv"};
    int bit_depth, matrix;
    words >> bit_depth >> matrix >> format.full_range;
    format.bit_depth = bit_depth;
    format.yuv_matrix = YuvMatrix(matrix);
    lend(format, 1);
  } else if (name == "abandon") {
    frames->loan({64, 48, "rgb8"});
  } else if (name == "jpeg") {
    words >> size >> stamp;
    std::vector<uint8_t> file(size);
    fill(file.data(), size, stamp);
    frames->publish_jpeg(file.data(), size, {"", stamp});
  } else if (name == "keep") {  // a JPEG that turns out smaller than its loan
    words >> size;
    kept = frames->loan_jpeg(1000);
    kept->shrink(size);
    fill(kept->data(), size, 7);
  } else if (name == "send_kept") {
    kept->publish({"", 7});
  } else if (name == "threads") {
    std::vector<std::thread> threads;
    for (int first = 0; first < 2000; first += 500)
      threads.emplace_back([first] {
        for (int n = first; n < first + 500; ++n) lend({64, 48u + n % 500 / 100, "rgb8"}, n);
      });
    for (auto& thread : threads) thread.join();
  } else if (name == "fork") {
    if (fork()) return "";
    obey("loan 64 48 rgb8 0 99");
    frames.reset();
    std::cout << "closed" << std::endl;
    pause();
  } else {
    return "unknown";
  }
  return "ok";
}

static void obey(const std::string& line) {
  std::istringstream words(line);
  std::string name, answer;
  words >> name;
  try {
    answer = run(name, words);
  } catch (const Error& error) {
    answer = error.what();
    answer.replace(answer.find('\n'), 1, " | ");
  }
  if (!answer.empty()) std::cout << answer << std::endl;
}

int main() {
  for (std::string line; std::getline(std::cin, line);) obey(line);
}
