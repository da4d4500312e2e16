#ifndef UNFRAG_LIB_SIM_WORK_GRAPHS_H_
#define UNFRAG_LIB_SIM_WORK_GRAPHS_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "lib/sim/base/handles.h"
#include "lib/sim/base/scheduler.h"
#include "lib/sim/memory/page_table.h"

namespace unfrag::sim {

// A kernel, memset, copy or host function.
struct Operation {
  absl::InlinedVector<Touch, 2> touches;
  std::function<void()> effect;
  bool on_host = false;
  bool held = false;
};

// A user object's destructor, with the launches that the host may take to be over when it runs.
struct Destructor {
  CUhostFn function = nullptr;
  void* argument = nullptr;
  std::vector<Snapshot> launches;
  // A driver's own thread gets to it late, even after a synchronisation (rule 57).
  int calls_left = 32;
};

// Each shared_ptr to it is a reference. After the last, its destructor falls due (rule 57).
class UserObject {
 public:
  UserObject(Destructor destructor, std::vector<Destructor>& due)
      : destructor_(std::move(destructor)), due_(due) {}
  UserObject(const UserObject&) = delete;
  UserObject& operator=(const UserObject&) = delete;
  ~UserObject() { due_.push_back(std::move(destructor_)); }

  void Outlast(const Snapshot& launch) { destructor_.launches.push_back(launch); }

 private:
  Destructor destructor_;
  std::vector<Destructor>& due_;
};

// Captured calls in their original order. Each captured stream is a lane, the first being the one
// that began the capture, so a replay leaves unordered what the capture left unordered.
struct Graph {
  struct SetMark {};  // Marks are numbered in the order they are set.
  struct AwaitMark {
    size_t mark;
  };
  struct RecordExternal {
    CUevent event;
  };
  struct AwaitExternal {
    CUevent event;
  };
  using Action = std::variant<Operation, SetMark, AwaitMark, RecordExternal, AwaitExternal>;
  struct Step {
    size_t lane;
    Action action;

    bool IsNode() const {
      return !std::holds_alternative<SetMark>(action) && !std::holds_alternative<AwaitMark>(action);
    }
  };

  std::vector<Step> steps;
  size_t lanes = 1;
  bool capturing = false;
  std::vector<std::shared_ptr<UserObject>> objects;
};

struct Executable {
  std::shared_ptr<const Graph> graph;
  std::vector<Timeline*> side_lanes;
  Snapshot last_launch;
};

struct Graphs {
  struct ClientReferences {
    std::shared_ptr<UserObject> object;
    uint64_t count = 0;
  };

  Registry<CUgraph, Graph> graphs;
  Registry<CUgraphExec, Executable> executables;
  Registry<CUuserObject, ClientReferences> objects;
};

}  // namespace unfrag::sim

#endif  // UNFRAG_LIB_SIM_WORK_GRAPHS_H_
