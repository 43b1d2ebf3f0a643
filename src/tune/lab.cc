#include "tune/lab.h"

#include "tune/cluster/cluster_lab.h"
#include "tune/local_lab.h"

namespace tw {

std::unique_ptr<Lab> make_lab(const Schedule& plain, const TuneOptions& options,
                              Lab::Observer observer) {
  if (options.cluster) return std::make_unique<ClusterLab>(plain, options, std::move(observer));
  return std::make_unique<LocalLab>(plain, options, std::move(observer));
}

}  // namespace tw
