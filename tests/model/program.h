// A test program: a machine, the allocator's options and a list of operations.
//
// Operations name blocks, streams and pools by slot. One that makes no sense when its turn comes is
// skipped, so any part of a program is a program too. That is what makes shrinking simple.

#ifndef UNFRAG_TESTS_MODEL_PROGRAM_H_
#define UNFRAG_TESTS_MODEL_PROGRAM_H_

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

// The Runner method that carries it out, its name in a trace, its usual weight, and its fields.
// clang-format off
#define UNFRAG_MODEL_OPERATIONS(X)                                                        \
  X(Allocate,          allocate,           300, kBlock | kStream | kPool | kBytes | kValue) \
  X(AllocateSync,      allocate_sync,       10, kBlock | kStream | kPool | kBytes)        \
  X(AllocateAt,        allocate_at,         15, kBlock | kStream | kPool | kValue)        \
  X(AllocateDedicated, allocate_dedicated,   6, kBlock | kStream | kBytes)                \
  X(AllocateOnHost,    allocate_on_host,    10, kBlock | kStream | kPool | kBytes)        \
  X(AllocateLargest,   allocate_largest,    10, kBlock | kStream | kValue)                \
  X(Free,              free,               240, kBlock | kStream)                         \
  X(FreeOn,            free_on,             40, kBlock | kStream)                         \
  X(FreeSync,          free_sync,            4, kBlock)                                   \
  X(FreeElsewhere,     free_elsewhere,       3, kBlock)                                   \
  X(FreeAndTrim,       free_and_trim,        2, kBlock)                                   \
  X(FreeWrongly,       free_wrongly,         2, kBlock)                                   \
  X(Use,               use,                 60, kBlock | kStream)                         \
  X(UseUndeclared,     use_undeclared,      50, kBlock | kStream)                         \
  X(UseUnseen,         use_unseen,          50, kBlock)                                   \
  X(UseInGraph,        use_in_graph,        40, kBlock)                                   \
  X(Temporaries,       temporaries,         30, kStream | kBytes | kValue)                \
  X(Attach,            attach,              15, kStream)                                  \
  X(AttachForeign,     attach_foreign,       3, kStream)                                  \
  X(Detach,            detach,               5, kStream)                                  \
  X(ReplaceStream,     replace_stream,       8, kStream | kValue)                         \
  X(Advance,           advance,             25, kValue)                                   \
  X(FinishStream,      finish_stream,       25, kStream)                                  \
  X(Churn,             churn,                4, kStream | kValue)                         \
  X(Drain,             drain,                3, 0)                                        \
  X(CreatePool,        create_pool,         12, kPool)                                    \
  X(ReleasePool,       release_pool,         3, kPool)                                    \
  X(PinPool,           pin_pool,             5, kPool | kValue)                           \
  X(UnpinPool,         unpin_pool,          10, kPool | kValue)                           \
  X(BeginCapture,      begin_capture,        8, kStream | kPool)                          \
  X(JoinCapture,       join_capture,        20, kStream)                                  \
  X(JoinRaw,           join_raw,            20, kStream)                                  \
  X(EndCapture,        end_capture,         30, kValue)                                   \
  X(ReplayGraph,       replay_graph,        25, kStream | kValue)                         \
  X(DestroyGraph,      destroy_graph,        8, kValue)                                   \
  X(Reserve,           reserve,              3, kBytes)                                   \
  X(Trim,              trim,                 6, kBytes)                                   \
  X(SetBudget,         set_budget,           3, kBytes)                                   \
  X(ToggleEvictor,     toggle_evictor,       6, kValue)                                   \
  X(EnablePeer,        enable_peer,          1, 0)                                        \
  X(CreateBuffer,      create_buffer,        8, kPool | kBytes)                           \
  X(ResizeBuffer,      resize_buffer,       35, kPool | kStream | kBytes)                 \
  X(DestroyBuffer,     destroy_buffer,       2, kPool)                                    \
  X(Sleep,             sleep,                4, kPool | kValue)                           \
  X(Wake,              wake,                20, kPool | kStream)                          \
  X(Share,             share,                2, kBlock | kStream)                         \
  X(EndShare,          end_share,            3, kValue)                                   \
  X(Inspect,           inspect,              3, kValue)                                   \
  X(TakeMemory,        take_memory,          4, kBytes)                                   \
  X(TakeMeanwhile,     take_meanwhile,       4, kBytes | kNth)                            \
  X(FreeMeanwhile,     free_meanwhile,       4, kBlock | kNth)                            \
  X(FailCall,          fail_call,           20, kValue | kNth)                            \
  X(FailResource,      fail_resource,       15, kValue | kNth)
// clang-format on

namespace unfrag::model {

// Stream 0 is the legacy stream and stream 1 the per-thread one.
inline constexpr uint64_t kStreamSlots = 6;
inline constexpr uint64_t kFirstCreatedStream = 2;
// Pool 0 is the default one. Then come two for streams, two for graphs and two growable buffers.
inline constexpr uint64_t kPoolSlots = 7;
inline constexpr uint64_t kFirstGraphPool = 3;
inline constexpr uint64_t kFirstBufferPool = 5;
// The first blocks are those of the growable buffers.
inline constexpr uint64_t kBlockSlots = 96;
inline constexpr uint64_t kFirstPlainBlock = kPoolSlots - kFirstBufferPool;

struct Operation {
  enum Field { kBlock = 1, kStream = 2, kPool = 4, kBytes = 8, kValue = 16, kNth = 32 };
  enum Kind {
#define UNFRAG_ENUMERATOR(method, ...) k##method,
    UNFRAG_MODEL_OPERATIONS(UNFRAG_ENUMERATOR)
#undef UNFRAG_ENUMERATOR
        kKinds
  };
  struct Traits {
    const char* name;
    uint64_t weight;
    int fields;
  };
  static constexpr std::array<Traits, kKinds> kTraits = {{
#define UNFRAG_TRAITS(method, name, weight, fields) {#name, weight, fields},
      UNFRAG_MODEL_OPERATIONS(UNFRAG_TRAITS)
#undef UNFRAG_TRAITS
  }};

  Kind kind = kDrain;
  uint64_t block = 0;
  uint64_t stream = 0;
  uint64_t pool = 0;
  uint64_t bytes = 0;
  uint64_t value = 0;  // Picks among the operation's variants.
  uint64_t nth = 0;    // How many driver calls go by first.
};

struct Program {
  std::vector<std::string> machine;  // Settings of the simulator.
  std::vector<std::string> options;  // As ParseOptions reads them.
  bool unseen_work = false;          // Expect it from the start, as a framework does.
  bool erratic_policy = false;
  bool abandon = false;  // Destroy the allocator with its blocks still live.
  std::vector<Operation> operations;

  static constexpr std::array<std::pair<const char*, bool Program::*>, 3> kSwitches = {
      {{"unseen_work", &Program::unseen_work},
       {"erratic_policy", &Program::erratic_policy},
       {"abandon", &Program::abandon}}};
};

// One line for each setting and operation, such as "allocate block=2 stream=3 bytes=4096".
std::string ToText(const Program& program);
// Lines that start with '#' are comments.
absl::StatusOr<Program> ParseProgram(const std::string& text);

}  // namespace unfrag::model

#endif  // UNFRAG_TESTS_MODEL_PROGRAM_H_
