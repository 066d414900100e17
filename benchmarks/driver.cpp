// An ordinary C++ camera driver, which knows nothing of shared frames.
//
//   driver TOPIC WIDTH HEIGHT FILE     FILE holds bgr8 pictures, one after another
//
// For each line "HZ COUNT" that it reads, it publishes that many frames while it has a subscriber.
// It stamps each as it publishes, and names the picture in frame_id. It answers with the CPU time
// that this took, in seconds.

#include <chrono>
#include <ctime>
#include <fstream>
#include <iostream>
#include <thread>

#include "bare_rcl.hpp"

using namespace std::chrono;

static std::vector<rcl::Image> read_pictures(const char* path, uint32_t width, uint32_t height) {
  std::vector<rcl::Image> images;
  std::ifstream file(path, std::ios::binary);
  while (file.peek() != EOF) {
    const rcl::Header header{0, 0, std::to_string(images.size())};
    rcl::Image image{header, height, width, "bgr8", 0, 3 * width, {}};
    image.data.resize(size_t{image.step} * height);
    file.read(reinterpret_cast<char*>(image.data.data()), image.data.size());
    images.push_back(std::move(image));
  }
  return images;
}

int main(int, char** argv) {
  std::vector<rcl::Image> images = read_pictures(argv[4], std::stoi(argv[2]), std::stoi(argv[3]));
  rcl::Node node;
  const rcl::Publisher publisher(node, rcl::TYPE_SUPPORT(cpp, Image)(), argv[1]);
  double hz;
  for (size_t count; std::cin >> hz >> count;) {
    const auto start = steady_clock::now();
    const std::clock_t cpu_before = std::clock();
    for (size_t number = 0; number < count; ++number) {
      std::this_thread::sleep_until(start + duration<double>((number + 1) / hz));
      if (!publisher.subscribers()) continue;
      rcl::Image& image = images[number % images.size()];
      const int64_t now = nanoseconds(system_clock::now().time_since_epoch()).count();
      image.header.sec = now / 1'000'000'000;
      image.header.nanosec = now % 1'000'000'000;
      publisher.publish(&image);
    }
    std::cout << double(std::clock() - cpu_before) / CLOCKS_PER_SEC << std::endl;
  }
}
