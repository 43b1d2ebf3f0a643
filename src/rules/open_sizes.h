// What the hardware model expects of a stage over all the sizes that its schedule will serve.
#pragma once

#include "rules/profile.h"

namespace tw {

/// Whether the axis's extent depends on an open size.
inline bool is_open(const Profile& p, size_t axis) { return p.shortest[axis] < p.extents[axis]; }

/// The mean share of its typical work that the stage has. It is 1 if no extent is open.
double mean_share(const Profile& p);

/// How many tiles of that size an open axis costs, at its typical extent. The last tile of each
/// extent is partly idle, and costs as much as a whole one.
double mean_tiles(const Profile& p, size_t axis, int64_t tile);

/// As `shared_cycles`, for tasks of these extents. Along an open axis they divide most extents
/// unevenly, and shorter ones have fewer of them.
double shared_cycles(double work, const Profile& p, const PerAxis& task, int threads);

}  // namespace tw
