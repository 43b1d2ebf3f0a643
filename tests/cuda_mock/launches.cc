// The driver's modules, and their launches: one by one, or as graphs.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>

#include "driver.h"
#include "image.h"
#include "threads.h"

using namespace mock;

struct CUfunc_st {
  CUcontext context;
  const Entry* entry;
  size_t most_shared_bytes = size_t{48} << 10;
};

struct CUmod_st {
  int file;
  void* library;
  std::list<CUfunc_st> functions;
};

namespace {

void check_shape(Index shape, CUdevice_attribute first_limit, const char* reason) {
  int attribute = first_limit;
  for (const int64_t extent : {shape.x, shape.y, shape.z}) {
    const int limit = attribute_of(static_cast<CUdevice_attribute>(attribute++), current());
    require(extent >= 1 && extent <= limit, CUDA_ERROR_INVALID_VALUE, reason);
  }
}

std::function<void()> launch_of(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const Entry& entry = *launch.func->entry;
  const Index grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  const Index block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  CUctx_st* context = launch.func->context;
  require(context == &current(), CUDA_ERROR_INVALID_HANDLE, "another context's function");
  require(launch.extra == nullptr, CUDA_ERROR_INVALID_VALUE, "arguments are given twice");
  check_shape(grid, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, "the grid is out of range");
  check_shape(block, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, "the block is out of range");
  require(int64_t{block.x} * block.y * block.z <= std::min(entry.most_threads, kMostThreads),
          CUDA_ERROR_INVALID_VALUE, "the block has too many threads");
  require(launch.sharedMemBytes <= launch.func->most_shared_bytes, CUDA_ERROR_INVALID_VALUE,
          "more shared memory than the function has asked for");

  std::vector<uint64_t> values(entry.parameters);
  for (int i = 0; i < entry.parameters; ++i) {
    std::memcpy(&values[i], launch.kernelParams[i], entry.parameter_bytes[i]);
  }
  return [=, &entry, shared_bytes = launch.sharedMemBytes]() mutable {
    std::vector<void*> addresses;
    addresses.reserve(values.size());
    for (uint64_t& value : values) addresses.push_back(&value);
    context->access([&] { run_grid(entry, addresses.data(), grid, block, shared_bytes); });
  };
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call([&] {
    require_relaxed_mode();
    const int own = current().capability;
    std::string compiled;
    if (const std::string_view ptx = static_cast<const char*>(image); ptx.starts_with("//")) {
      constexpr std::string_view kTarget = ".target sm_";
      require(std::stoi(std::string(ptx.substr(ptx.find(kTarget) + kTarget.size(), 3))) <= own,
              CUDA_ERROR_INVALID_PTX, "the PTX is for a later architecture");
      require(setting("MOCK_CUDA_VERSION", CUDA_VERSION) >= CUDA_VERSION,
              CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is from a later release");
      const std::string text(ptx.substr(ptx.find(kTextMark) + kTextMark.size()));
      compiled = compile_for_host(text, own);
      image = compiled.data();
      ++driver().compiled_ptx;
    }
    ImageHeader header;
    std::memcpy(&header, image, sizeof header);
    require(header.magic == ImageHeader::kMagic, CUDA_ERROR_INVALID_IMAGE, "not a cubin");
    const int made_for = static_cast<int>(header.capability);
    require(made_for / 10 == own / 10 && made_for <= own, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the cubin is for another architecture");
    const int file = memfd_create("cubin", MFD_CLOEXEC);
    require(write(file, static_cast<const char*>(image) + sizeof header, header.bytes) > 0,
            CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) throw Failure{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    *module = new CUmod_st{file, library};
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    current();
    dlclose(module->library);
    close(module->file);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call([&] {
    const void* entry = dlsym(module->library, ("mock_" + std::string(name)).c_str());
    require(entry != nullptr, CUDA_ERROR_NOT_FOUND, "no such function");
    module->functions.push_back({&current(), static_cast<const Entry*>(entry)});
    *function = &module->functions.back();
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0 &&
                static_cast<size_t>(value) <= kMostSharedBytes,
            CUDA_ERROR_INVALID_VALUE, "more shared memory than a block can have");
    function->most_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return call([&] {
    ++driver().launches;
    stream_of(stream).add(launch_of({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, arguments, extra}));
  });
}

// Each node of a graph follows the one before it, and is known by its position from 1.

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return call([&] { *graph = new CUgraph_st(); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call([&] {
    require((count == 1 ? std::bit_cast<size_t>(*before) : count) == graph->work.size(),
            CUDA_ERROR_NOT_SUPPORTED, "the mock's graphs are chains");
    graph->work.push_back(launch_of(*launch));
    *node = std::bit_cast<CUgraphNode>(graph->work.size());
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return call([&] { *executable = reinterpret_cast<CUgraphExec>(new CUgraph_st(*graph)); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return call([&] {
    ++driver().launches;
    reinterpret_cast<CUgraph>(executable)->work.at(std::bit_cast<size_t>(node) - 1) =
        launch_of(*launch);
  });
}

/// The mock's graphs need not be instantiated.
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return call([&] {
    ++driver().launches;
    for (const auto& work : reinterpret_cast<CUgraph>(graph)->work) stream_of(stream).add(work);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { delete graph; });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(executable));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
