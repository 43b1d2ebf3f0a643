#include "cluster.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <condition_variable>
#include <future>
#include <thread>

#include "cli/commands.h"
#include "gil.h"
#include "runtime/process.h"
#include "runtime/safe_points.h"
#include "support/error.h"
#include "support/lists.h"
#include "tune/cluster/node_server.h"

namespace tw::python {
namespace {

using Names = std::vector<std::string>;

/// Python runs signal handlers on its main thread alone. On this one, Ctrl-C cannot break off a
/// call halfway, and so waits for the search to poll for it.
class SideThread {
 public:
  /// The caller does not hold the GIL, and `work` does.
  void run(FunctionRef<void()> work) {
    const SafePoint waiting;
    std::packaged_task<void()> task([&] {
      with_gil([&] {
        try {
          work();
        } catch (const nb::python_error& error) {
          fail("the cluster failed: {}", to_text(nb::repr(error.value()), "a message"));
        }
      });
    });
    auto result = task.get_future();
    std::unique_lock lock(mutex_);
    next_ = [&] { task(); };
    changed_.notify_all();
    changed_.wait(lock, [&] { return next_ == nullptr; });
    result.get();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return next_ != nullptr; })) {
      std::exchange(next_, nullptr)();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::function<void()> next_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

class PythonCluster : public Cluster {
 public:
  explicit PythonCluster(nb::object object) : object_(std::move(object)) {}
  PythonCluster(const PythonCluster&) = delete;
  PythonCluster& operator=(const PythonCluster&) = delete;
  ~PythonCluster() override {
    with_gil([&] { object_.reset(); });
  }

  Servers servers(Device::Kind device) override {
    Servers servers;
    side_.run([&] {
      auto [ready, awaited, absent] = nb::cast<std::tuple<Names, int, Names>>(
          object_.attr("servers")(device == Device::Kind::cuda, device != Device::Kind::host));
      servers = {std::move(ready), awaited, std::move(absent)};
    });
    return servers;
  }

  void send(const std::string& server, const std::string& message) override {
    side_.run([&] { object_.attr("send")(server, nb::bytes(message.data(), message.size())); });
  }

  std::optional<Answer> receive(double seconds) override {
    std::optional<Answer> received;
    side_.run([&] {
      const nb::object answer = object_.attr("receive")(seconds);
      if (answer.is_none()) return;
      const nb::object message = answer[1];
      received = Answer{nb::cast<std::string>(answer[0]), nb::isinstance<nb::str>(message),
                        to_text(message, "an answer")};
    });
    return received;
  }

  void dismiss(const std::string& server, const std::optional<std::string>& reason) override {
    side_.run([&] { object_.attr("dismiss")(server, reason); });
  }

 private:
  nb::object object_;
  SideThread side_;
};

nb::bytes serve(NodeServer& server, const nb::bytes& message) {
  const std::string_view request(message.c_str(), message.size());
  std::string answer;
  {
    const WithoutGil released;
    answer = server.serve(request);
  }
  return nb::bytes(answer.data(), answer.size());
}

int run_command(const std::vector<nb::bytes>& words, nb::object cluster) {
  const auto argv = mapped(words, [](const nb::bytes& word) { return word.c_str(); });
  const std::shared_ptr<Cluster> wrapped = wrap_cluster(std::move(cluster));
  const WithoutGil released;
  return cli::command_main(static_cast<int>(argv.size()), argv.data(), wrapped);
}

}  // namespace

std::shared_ptr<Cluster> wrap_cluster(nb::object object) {
  return std::make_shared<PythonCluster>(std::move(object));
}

void bind_cluster(nb::module_& module) {
  nb::class_<NodeServer>(module, "NodeServer")
      .def("__init__", [](NodeServer* self) { new (self) NodeServer({find_worker().string()}); })
      .def("serve", serve);
  module.def("run_command", run_command);
}

}  // namespace tw::python
