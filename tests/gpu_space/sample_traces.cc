// Prints traces from the built-in search space of a GPU, one a line, for the Python tests to run.
//
//   tw_sample_traces opencl|cuda MULTIPROCESSORS SEED COUNT [SIZE=VALUE...] < kernel.tw
//
// The first is the rules' own choice, and the rest are random. With one multiprocessor, a small
// kernel gets the tiles that a large one would on a real device.
#include <iostream>
#include <iterator>
#include <span>

#include "front/lang/source.h"
#include "rules/rules.h"
#include "rules/space.h"

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  tw::Gpu gpu = arguments.at(0) == "cuda" ? tw::cuda_gpu(80) : tw::Gpu();
  gpu.multiprocessors = std::stoi(arguments.at(1));
  tw::Random random(std::stoull(arguments.at(2)));
  const int traces = std::stoi(arguments.at(3));
  tw::SizeValues sizes;
  for (const std::string& size : std::span(arguments).subspan(4)) {
    sizes[size.substr(0, size.find('='))] = std::stoll(size.substr(size.find('=') + 1));
  }
  const auto source = tw::KernelSource::parse({std::istreambuf_iterator<char>(std::cin), {}});
  const tw::Schedule plain(source.instantiate(sizes), tw::gpu_target(gpu));
  const tw::Space rules = [](tw::Schedule& s) { apply_rules(s, tw::OnRefusal::fail); };
  for (int i = 0; i < traces; ++i) {
    const tw::SpacePoint point = run_space(plain, rules, {}, i > 0 ? &random : nullptr);
    std::cout << point.schedule.trace().to_json() << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
