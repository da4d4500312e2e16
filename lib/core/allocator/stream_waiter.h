#ifndef UNFRAG_LIB_CORE_ALLOCATOR_STREAM_WAITER_H_
#define UNFRAG_LIB_CORE_ALLOCATOR_STREAM_WAITER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/core/allocator/parts.h"
#include "lib/core/chunks/chunk_table.h"

namespace unfrag::internal {

// Makes freed memory usable by a request's stream before its work has ended, by making that stream
// wait on the GPU. Lives for one miss.
class StreamWaiter {
 public:
  StreamWaiter(Parts& parts, ChunkTable& table, const Request& request, StreamProgress& progress)
      : parts_(parts), table_(table), request_(request), progress_(progress) {}

  // One free span that can hold the request. False if there is none.
  absl::StatusOr<bool> WaitForRange();
  // All that was freed up to the next fence, wherever it could help. False if nothing is left.
  absl::StatusOr<bool> WaitForOldest();
  // The addresses that the request names, as far as they can be waited for.
  absl::Status WaitFor(Range range);

  // The request's arena, and those that it may take chunks from.
  std::vector<ArenaRef> Sources() const;

 private:
  bool CanAwait(const Pending& work) const;
  bool MayTake(const Pending& work) const;
  absl::Status OrderAfter(std::vector<Pending> work);
  Pending Adopted(const Pending& work) const;
  void Adopt(ArenaRef arena, absl::FunctionRef<bool(Range, const Pending&)> wanted) const;
  bool takes_chunks() const { return parts_.options.remap && !request_.pool.pinned(); }

  Parts& parts_;
  ChunkTable& table_;
  const Request& request_;
  StreamProgress& progress_;
  Tick waited_through_ = 0;
  bool waited_ = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_CORE_ALLOCATOR_STREAM_WAITER_H_
