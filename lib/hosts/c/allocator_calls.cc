// The C face of unfrag/allocator.h, but for its telemetry.

#include "absl/strings/str_cat.h"
#include "lib/hosts/c/boundary.h"
#include "unfrag/options.h"

// A function with C linkage is the same function in whichever namespace it is defined.
namespace unfrag::c_abi {
namespace {

class CallbackPolicy final : public Policy {
 public:
  explicit CallbackPolicy(const unfrag_policy& callback) : callback_(callback) {}

  Decision Decide(const Figures& figures) noexcept override {
    const unfrag_policy_figures shown = {.struct_size = sizeof(shown),
                                         .request_bytes = figures.request_bytes,
                                         .live_bytes = figures.live_bytes,
                                         .peak_live_bytes = figures.peak_live_bytes,
                                         .physical_bytes = figures.physical_bytes,
                                         .budget_bytes = figures.budget_bytes,
                                         .blocked_bytes = figures.blocked_bytes,
                                         .churn_bytes = figures.churn_bytes};
    unfrag_policy_decision marks = {sizeof(marks), kUnlimited, kUnlimited, kUnlimited};
    callback_.decide(callback_.context, &shown, &marks);
    return {.remap_above_bytes = marks.remap_above_bytes,
            .wait_above_bytes = marks.wait_above_bytes,
            .release_above_bytes = marks.release_above_bytes};
  }

 private:
  unfrag_policy callback_;
};

absl::StatusOr<Options> ReadOptions(const char* text, const unfrag_policy* policy) {
  absl::StatusOr<Options> options = ParseOptions(TextOrEmpty(text));
  if (!options.ok() || policy == nullptr) return options;
  unfrag_policy callback{};
  if (absl::Status read = ReadStruct(policy, callback); !read.ok()) return read;
  if (callback.decide == nullptr) return NullError("policy's decide function");
  options->policy = std::make_shared<CallbackPolicy>(callback);
  return options;
}

template <typename Allocate>
absl::StatusOr<void*> WithAllocateOptions(const unfrag_allocate_options* theirs,
                                          Allocate allocate) {
  AllocateOptions options;
  if (theirs != nullptr) {
    unfrag_allocate_options given{};
    if (absl::Status read = ReadStruct(theirs, given); !read.ok()) return read;
    if (given.alignment != 0) options.alignment = given.alignment;
    options.pool = PoolId{given.pool};
    options.tag = given.tag;
    options.no_overflow = given.no_overflow != 0;
    options.on_host = given.on_host != 0;
  }
  return allocate(options);
}

template <typename Change>
absl::Status WithPin(unfrag_pin reason, Change change) {
  if (reason == UNFRAG_PIN_ADDRESSES) return change(Pin::kAddresses);
  if (reason == UNFRAG_PIN_REGISTRATION) return change(Pin::kRegistration);
  return absl::InvalidArgumentError(absl::StrCat(reason, " is not an UNFRAG_PIN_ value"));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

unfrag_status unfrag_parse_size(const char* text, uint64_t* bytes) {
  return GuardInto(bytes, [&] { return ParseSize(TextOrEmpty(text)); });
}

unfrag_status unfrag_create(const char* options, const unfrag_policy* policy,
                            unfrag_allocator** allocator) {
  return GuardInto(allocator, [&]() -> absl::StatusOr<unfrag_allocator*> {
    const absl::StatusOr<Options> parsed = ReadOptions(options, policy);
    if (!parsed.ok()) return parsed.status();
    return NewHandle<unfrag_allocator>(Allocator::Create(*parsed));
  });
}

void unfrag_destroy(unfrag_allocator* allocator) {
  if (allocator != nullptr && !allocator->shared) delete allocator;
}

int unfrag_device(const unfrag_allocator* allocator) {
  return allocator ? allocator->object->device() : -1;
}

unfrag_status unfrag_allocate(unfrag_allocator* allocator, size_t bytes, unfrag_stream stream,
                              const unfrag_allocate_options* options, void** block) {
  return CallInto(allocator, block, [&](Allocator& self) {
    return WithAllocateOptions(
        options, [&](const AllocateOptions& read) { return self.Allocate(bytes, stream, read); });
  });
}

unfrag_status unfrag_allocate_sync(unfrag_allocator* allocator, size_t bytes,
                                   const unfrag_allocate_options* options, void** block) {
  return CallInto(allocator, block, [&](Allocator& self) {
    return WithAllocateOptions(
        options, [&](const AllocateOptions& read) { return self.AllocateSync(bytes, read); });
  });
}

unfrag_status unfrag_free(unfrag_allocator* allocator, void* block) {
  return Call(allocator, [&](Allocator& self) { return self.Free(block); });
}

unfrag_status unfrag_free_on(unfrag_allocator* allocator, void* block, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.Free(block, stream); });
}

unfrag_status unfrag_free_sync(unfrag_allocator* allocator, void* block) {
  return Call(allocator, [&](Allocator& self) { return self.FreeSync(block); });
}

unfrag_status unfrag_record_use(unfrag_allocator* allocator, void* block, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.RecordUse(block, stream); });
}

unfrag_status unfrag_attach_stream(unfrag_allocator* allocator, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.AttachStream(stream); });
}

unfrag_status unfrag_detach_stream(unfrag_allocator* allocator, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.DetachStream(stream); });
}

unfrag_status unfrag_expect_unseen_work(unfrag_allocator* allocator) {
  return Call(allocator, [&](Allocator& self) {
    self.ExpectUnseenWork();
    return absl::OkStatus();
  });
}

unfrag_status unfrag_attach_foreign_stream(unfrag_allocator* allocator, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.AttachForeignStream(stream); });
}

unfrag_status unfrag_add_evictor(unfrag_allocator* allocator, const unfrag_evictor* evictor,
                                 uint64_t* id) {
  return CallInto(allocator, id, [&](Allocator& self) -> absl::StatusOr<uint64_t> {
    unfrag_evictor callback{};
    if (absl::Status read = ReadStruct(evictor, callback); !read.ok()) return read;
    if (callback.evict == nullptr) return NullError("evictor's evict function");
    const absl::StatusOr<EvictorId> added = self.AddEvictor([callback](const Shortage& shortage) {
      const unfrag_shortage shown = {sizeof(shown), shortage.bytes, shortage.request_bytes,
                                     shortage.stream, shortage.may_overflow};
      return callback.evict(callback.context, &shown) != 0;
    });
    if (!added.ok()) return added.status();
    return static_cast<uint64_t>(*added);
  });
}

unfrag_status unfrag_remove_evictor(unfrag_allocator* allocator, uint64_t id) {
  return Call(allocator, [&](Allocator& self) { return self.RemoveEvictor(EvictorId{id}); });
}

unfrag_status unfrag_create_pool(unfrag_allocator* allocator, const char* name, unfrag_pool* pool) {
  return CallInto(allocator, pool, [&](Allocator& self) -> absl::StatusOr<unfrag_pool> {
    const absl::StatusOr<PoolId> id = self.CreatePool(TextOrEmpty(name));
    if (!id.ok()) return id.status();
    return static_cast<unfrag_pool>(*id);
  });
}

unfrag_status unfrag_release_pool(unfrag_allocator* allocator, unfrag_pool pool) {
  return Call(allocator, [&](Allocator& self) { return self.ReleasePool(PoolId{pool}); });
}

unfrag_status unfrag_pin_pool(unfrag_allocator* allocator, unfrag_pool pool, unfrag_pin reason) {
  return Call(allocator, [&](Allocator& self) {
    return WithPin(reason, [&](Pin pin) { return self.PinPool(PoolId{pool}, pin); });
  });
}

unfrag_status unfrag_unpin_pool(unfrag_allocator* allocator, unfrag_pool pool, unfrag_pin reason) {
  return Call(allocator, [&](Allocator& self) {
    return WithPin(reason, [&](Pin pin) { return self.UnpinPool(PoolId{pool}, pin); });
  });
}

unfrag_status unfrag_allocate_at(unfrag_allocator* allocator, void* address, size_t bytes,
                                 unfrag_stream stream, unfrag_pool pool) {
  return Call(allocator, [&](Allocator& self) {
    return self.AllocateAt(address, bytes, stream, PoolId{pool});
  });
}

unfrag_status unfrag_begin_capture(unfrag_allocator* allocator, unfrag_stream stream,
                                   unfrag_pool pool) {
  return Call(allocator, [&](Allocator& self) { return self.BeginCapture(stream, PoolId{pool}); });
}

unfrag_status unfrag_end_capture(unfrag_allocator* allocator, unfrag_stream stream) {
  return Call(allocator, [&](Allocator& self) { return self.EndCapture(stream); });
}

unfrag_status unfrag_reserve(unfrag_allocator* allocator, uint64_t bytes) {
  return Call(allocator, [&](Allocator& self) { return self.Reserve(bytes); });
}

unfrag_status unfrag_trim(unfrag_allocator* allocator, uint64_t keep_bytes) {
  return Call(allocator, [&](Allocator& self) { return self.Trim(keep_bytes); });
}

unfrag_status unfrag_set_budget(unfrag_allocator* allocator, uint64_t bytes) {
  return Call(allocator, [&](Allocator& self) { return self.SetBudget(bytes); });
}

unfrag_status unfrag_enable_peer_access(unfrag_allocator* allocator, int peer_device) {
  return Call(allocator, [&](Allocator& self) { return self.EnablePeerAccess(peer_device); });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace unfrag::c_abi
