#ifndef UNFRAG_LIB_ALLOCATOR_BORROWING_H_
#define UNFRAG_LIB_ALLOCATOR_BORROWING_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/allocator/engine.h"
#include "lib/allocator/request.h"
#include "lib/compaction/whereabouts.h"

namespace unfrag::internal {

// Makes freed memory usable by a request's stream before its work has ended, by making that stream
// wait on the GPU. The oldest frees come first, as they hold it up least. Lives for one miss, with
// the slow lock held.
class Borrower {
 public:
  Borrower(Engine& engine, const Request& request, Outlook& outlook)
      : engine_(engine), request_(request), outlook_(outlook) {}

  // One free span that can hold the request. False if there is none.
  absl::StatusOr<bool> BorrowOldestFit();
  // All that was freed up to the next fence, wherever it could help. False if nothing is left.
  absl::StatusOr<bool> BorrowOldest();
  // Just that memory, as far as it can be borrowed.
  absl::Status Borrow(const Whereabouts& memory);
  // Merges the settled memory that a routine kept apart, wherever it could help.
  void MergeSettled() const;

  // The free bytes in the request's arena that no stream may use yet.
  Bytes BlockedBytes() const;
  // If not, only a host wait passes pending memory on to another stream.
  bool enabled() const {
    return engine_.options.stream_waits && engine_.options.reuse != Reuse::kSameStream;
  }
  bool waited() const { return waited_; }

 private:
  // The request's arena, and those that it may take chunks from.
  std::vector<Arena*> Sources() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(engine_.hot);
  bool CanBorrow(const Pending& work) const;
  absl::Status WaitFor(std::vector<Pending> work);
  Pending Adopted(const Pending& work) const;
  void AdoptSpans(Arena& arena, absl::FunctionRef<bool(const Span&)> wanted) const;
  bool takes_chunks() const { return engine_.options.remap && !request_.pool->pinned(); }

  Engine& engine_;
  const Request& request_;
  Outlook& outlook_;
  Tick borrowed_through_ = 0;
  bool waited_ = false;
};

}  // namespace unfrag::internal

#endif  // UNFRAG_LIB_ALLOCATOR_BORROWING_H_
