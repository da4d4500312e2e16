// The C ABI. Each function does what its namesake in the C++ headers does, and is documented there.
//
// - A function returns UNFRAG_OK or an error whose text unfrag_last_error() gives. Nothing throws.
// - Results come through the last parameter. After an error, pointer results are null.
// - Each struct starts with `struct_size`, which whoever owns the struct sets to its sizeof. Later
//   releases add fields at the end, and zero is the default of every field.
// - Later releases may add values to each enumeration.
// - Every function may be called from any thread, and from a static destructor.

#ifndef UNFRAG_C_API_H_
#define UNFRAG_C_API_H_

#include <stddef.h>
#include <stdint.h>

#include "version.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct unfrag_allocator unfrag_allocator;
typedef struct unfrag_buffer unfrag_buffer;
typedef struct unfrag_imported unfrag_imported;

// A CUstream or cudaStream_t. Null is the legacy default stream.
typedef struct CUstream_st* unfrag_stream;

typedef uint64_t unfrag_pool;
#define UNFRAG_DEFAULT_POOL UINT64_C(0)
#define UNFRAG_UNLIMITED UINT64_MAX

// --- Errors and versions ---

typedef int32_t unfrag_status;
enum {
  UNFRAG_OK = 0,
  UNFRAG_OUT_OF_MEMORY = 1,        // Of device memory, address space or host memory.
  UNFRAG_INVALID_ARGUMENT = 2,     // A bad size, alignment, pointer, pool or option.
  UNFRAG_FAILED_PRECONDITION = 3,  // Not now: in a capture, a sleeping pool or a forked child.
  UNFRAG_UNAVAILABLE = 4,          // No usable driver or device, or the driver has shut down.
  UNFRAG_UNIMPLEMENTED = 5,        // The device lacks a needed feature.
  UNFRAG_INTERNAL = 6,             // A driver call failed.
};

// The text of this thread's latest error, valid until its next one. Never null.
const char* unfrag_last_error(void);
// Such as "0.1.0".
const char* unfrag_version(void);
// Frees text that came through a `char**`. Null is ignored.
void unfrag_free_text(char* text);
// Reads "24GiB", "1.5 gb" or plain bytes.
unfrag_status unfrag_parse_size(const char* text, uint64_t* bytes);

// --- Allocators ---

typedef struct unfrag_policy_figures {
  size_t struct_size;
  uint64_t request_bytes;
  uint64_t live_bytes;
  uint64_t peak_live_bytes;
  uint64_t physical_bytes;
  uint64_t budget_bytes;
  uint64_t blocked_bytes;
  uint64_t churn_bytes;
} unfrag_policy_figures;

// Arrives with every mark at UNFRAG_UNLIMITED.
typedef struct unfrag_policy_decision {
  size_t struct_size;
  uint64_t remap_above_bytes;
  uint64_t wait_above_bytes;
  uint64_t release_above_bytes;
} unfrag_policy_decision;

typedef struct unfrag_policy {
  size_t struct_size;
  void* context;  // Must outlive the allocator.
  void (*decide)(void* context, const unfrag_policy_figures* figures,
                 unfrag_policy_decision* decision);
} unfrag_policy;

// `options` is text such as "device=1,budget=24GiB". It and `policy` may be null.
unfrag_status unfrag_create(const char* options, const unfrag_policy* policy,
                            unfrag_allocator** allocator);
// Null and shared allocators are ignored.
void unfrag_destroy(unfrag_allocator* allocator);

// The shared allocators let all hosts in a process, such as PyTorch and CuPy, draw on one allocator
// for each device. They are created on first use and never destroyed.
//
// Sets their options, on top of any set before, without touching the driver. Once one of them
// exists, only empty options, or text that was given before, are accepted. `device` never is.
unfrag_status unfrag_shared_configure(const char* options);
// Creates the allocator if need be. After that, this takes no lock.
unfrag_status unfrag_shared_get(int device, unfrag_allocator** allocator);
// Null if it does not exist yet. Takes no lock and never touches the driver.
unfrag_allocator* unfrag_shared_find(int device);

// The device ordinal, or -1 for null.
int unfrag_device(const unfrag_allocator* allocator);

// --- Blocks ---

typedef struct unfrag_allocate_options {
  size_t struct_size;
  size_t alignment;  // Zero stands for 512.
  unfrag_pool pool;
  const char* tag;
  int32_t no_overflow;
  int64_t on_host;  // Wide, so that it lies beyond the padding of a struct that ends before it.
} unfrag_allocate_options;

// `options` may be null.
unfrag_status unfrag_allocate(unfrag_allocator* allocator, size_t bytes, unfrag_stream stream,
                              const unfrag_allocate_options* options, void** block);
unfrag_status unfrag_free(unfrag_allocator* allocator, void* block);
unfrag_status unfrag_free_on(unfrag_allocator* allocator, void* block, unfrag_stream stream);
unfrag_status unfrag_record_use(unfrag_allocator* allocator, void* block, unfrag_stream stream);
unfrag_status unfrag_allocate_sync(unfrag_allocator* allocator, size_t bytes,
                                   const unfrag_allocate_options* options, void** block);
unfrag_status unfrag_free_sync(unfrag_allocator* allocator, void* block);

// For interpreters, whose lock must be released before a wait but costs more than a cache hit.
//
// Gives a block with default options if that takes no driver call and no wait, and otherwise null.
unfrag_status unfrag_try_allocate(unfrag_allocator* allocator, size_t bytes, unfrag_stream stream,
                                  void** block);
// Like unfrag_free, but first calls `before_waiting` if it is about to do either.
unfrag_status unfrag_free_notifying(unfrag_allocator* allocator, void* block,
                                    void (*before_waiting)(void* context), void* context);

// --- Streams, pools and graphs ---

unfrag_status unfrag_attach_stream(unfrag_allocator* allocator, unfrag_stream stream);
unfrag_status unfrag_detach_stream(unfrag_allocator* allocator, unfrag_stream stream);
unfrag_status unfrag_expect_unseen_work(unfrag_allocator* allocator);
unfrag_status unfrag_attach_foreign_stream(unfrag_allocator* allocator, unfrag_stream stream);

typedef int32_t unfrag_pin;
enum { UNFRAG_PIN_ADDRESSES = 0, UNFRAG_PIN_REGISTRATION = 1 };

// `name` may be null.
unfrag_status unfrag_create_pool(unfrag_allocator* allocator, const char* name, unfrag_pool* pool);
unfrag_status unfrag_release_pool(unfrag_allocator* allocator, unfrag_pool pool);
unfrag_status unfrag_pin_pool(unfrag_allocator* allocator, unfrag_pool pool, unfrag_pin reason);
unfrag_status unfrag_unpin_pool(unfrag_allocator* allocator, unfrag_pool pool, unfrag_pin reason);
unfrag_status unfrag_allocate_at(unfrag_allocator* allocator, void* address, size_t bytes,
                                 unfrag_stream stream, unfrag_pool pool);
unfrag_status unfrag_begin_capture(unfrag_allocator* allocator, unfrag_stream stream,
                                   unfrag_pool pool);
unfrag_status unfrag_end_capture(unfrag_allocator* allocator, unfrag_stream stream);

// --- Footprint ---

unfrag_status unfrag_reserve(unfrag_allocator* allocator, uint64_t bytes);
unfrag_status unfrag_trim(unfrag_allocator* allocator, uint64_t keep_bytes);
unfrag_status unfrag_set_budget(unfrag_allocator* allocator, uint64_t bytes);
unfrag_status unfrag_enable_peer_access(unfrag_allocator* allocator, int peer_device);

typedef struct unfrag_shortage {
  size_t struct_size;
  uint64_t bytes;
  uint64_t request_bytes;
  unfrag_stream stream;
  int32_t may_overflow;
} unfrag_shortage;

typedef struct unfrag_evictor {
  size_t struct_size;
  void* context;  // Must outlive the evictor's last call.
  int32_t (*evict)(void* context, const unfrag_shortage* shortage);  // Nonzero if it freed any.
} unfrag_evictor;

unfrag_status unfrag_add_evictor(unfrag_allocator* allocator, const unfrag_evictor* evictor,
                                 uint64_t* id);
unfrag_status unfrag_remove_evictor(unfrag_allocator* allocator, uint64_t id);

// --- Overflow into host memory ---

// Between these two, which nest, no allocator of the process overflows into host memory.
void unfrag_begin_no_overflow(void);
unfrag_status unfrag_end_no_overflow(void);

// The most host memory that the allocator may hold. Zero if overflow is off or suspended.
uint64_t unfrag_overflow_cap(const unfrag_allocator* allocator);
// A framework that spills cold data to `on_host` blocks reports each one here, for the statistics
// and the history: after allocating it, and again before freeing it.
unfrag_status unfrag_begin_spill(unfrag_allocator* allocator, const void* block);
unfrag_status unfrag_end_spill(unfrag_allocator* allocator, const void* block);

typedef struct unfrag_overflow_notice {
  size_t struct_size;
  const char* warning;  // For the user, or null. It lives as long as the allocator.
  int32_t watching;
} unfrag_overflow_notice;

// The rest lets a framework warn at the first overflow, and once more if overflow persists.
//
// How many blocks have overflowed in this process. The address never changes; load it atomically.
const uint64_t* unfrag_overflow_count(void);
// Call it with a new block if that count changed during its allocation, or if the latest notice
// had `watching` set.
unfrag_status unfrag_watch_overflow(unfrag_allocator* allocator, const void* block,
                                    unfrag_overflow_notice* notice);

// --- Telemetry (fields are explained in unfrag/telemetry.h) ---

typedef struct unfrag_stats {
  size_t struct_size;
  uint64_t live_bytes;
  uint64_t peak_live_bytes;
  uint64_t live_blocks;
  uint64_t physical_bytes;
  uint64_t peak_physical_bytes;
  uint64_t small_chunk_bytes;
  uint64_t address_bytes;
  uint64_t stale_mappings;
  uint64_t sleeping_bytes;
  uint64_t growable_bytes;
  uint64_t dedicated_bytes;
  uint64_t exported_bytes;
  uint64_t allocations;
  uint64_t misses;
  uint64_t failures;
  uint64_t stream_waits;
  uint64_t host_waits;
  uint64_t grown_bytes;
  uint64_t remapped_bytes;
  uint64_t released_bytes;
  uint64_t driver_create;
  uint64_t driver_map;
  uint64_t driver_access;
  uint64_t driver_unmap;
  uint64_t driver_release;
  uint64_t overflow_bytes;
  uint64_t peak_overflow_bytes;
  uint64_t overflow_live_bytes;
  uint64_t overflowed_bytes;
  uint64_t spilled_bytes;
  uint64_t spilled_live_bytes;
} unfrag_stats;

typedef struct unfrag_usage {
  size_t struct_size;
  uint64_t device_bytes;
  uint64_t live_bytes;
  uint64_t pending_bytes;
  uint64_t pinned_bytes;
  uint64_t stranded_bytes;
  uint64_t idle_bytes;
  uint64_t others_bytes;
  uint64_t unclaimed_bytes;
  uint64_t capacity_bytes;
  uint64_t largest_allocation_bytes;
} unfrag_usage;

typedef struct unfrag_block {
  size_t struct_size;
  void* address;
  uint64_t bytes;
  unfrag_stream stream;
  unfrag_pool pool;
  const char* tag;  // Null from unfrag_find_block; otherwise never null.
  int32_t overflowed;
} unfrag_block;

unfrag_status unfrag_get_stats(const unfrag_allocator* allocator, unfrag_stats* stats);
unfrag_status unfrag_reset_peaks(unfrag_allocator* allocator);
unfrag_status unfrag_get_usage(unfrag_allocator* allocator, unfrag_usage* usage);
unfrag_status unfrag_largest_allocation(unfrag_allocator* allocator, uint64_t* bytes);
unfrag_status unfrag_find_block(const unfrag_allocator* allocator, const void* address,
                                unfrag_block* block);
unfrag_status unfrag_set_history_limit(unfrag_allocator* allocator, uint64_t events);
unfrag_status unfrag_mark_step(unfrag_allocator* allocator);
unfrag_status unfrag_audit(unfrag_allocator* allocator);

// Text, to be freed with unfrag_free_text.
unfrag_status unfrag_summary(unfrag_allocator* allocator, char** text);
unfrag_status unfrag_stats_json(const unfrag_allocator* allocator, char** text);
unfrag_status unfrag_usage_json(unfrag_allocator* allocator, char** text);
unfrag_status unfrag_snapshot_json(unfrag_allocator* allocator, char** text);
unfrag_status unfrag_largest_blocks_json(const unfrag_allocator* allocator, size_t count,
                                         char** text);
unfrag_status unfrag_history_json(const unfrag_allocator* allocator, uint64_t from_sequence,
                                  char** text);

// The same lists through callbacks. They run over a copy, with no lock held, so they may call the
// allocator. What they are shown is valid until they return.

enum {
  UNFRAG_EVENT_ALLOCATE = 0,
  UNFRAG_EVENT_FREE = 1,
  UNFRAG_EVENT_USE = 2,
  UNFRAG_EVENT_STEP = 3,
  UNFRAG_EVENT_GROW = 4,
  UNFRAG_EVENT_REMAP = 5,
  UNFRAG_EVENT_VACATE = 6,
  UNFRAG_EVENT_RELEASE = 7,
  UNFRAG_EVENT_STREAM_WAIT = 8,
  UNFRAG_EVENT_HOST_WAIT = 9,
  UNFRAG_EVENT_OUT_OF_MEMORY = 10,
  UNFRAG_EVENT_OVERFLOW = 11,
  UNFRAG_EVENT_TRIM = 12,
  UNFRAG_EVENT_SPILL = 13,
};

typedef struct unfrag_event {
  size_t struct_size;
  uint64_t sequence;
  int32_t kind;  // UNFRAG_EVENT_*
  uint64_t address;
  uint64_t bytes;
  unfrag_stream stream;
  unfrag_pool pool;
} unfrag_event;

typedef struct unfrag_snapshot_pool {
  size_t struct_size;
  unfrag_pool id;
  const char* name;
  int32_t pinned;
  int32_t asleep;
} unfrag_snapshot_pool;

typedef struct unfrag_snapshot_region {
  size_t struct_size;
  uint64_t address;
  uint64_t bytes;
  uint64_t chunk_bytes;
  int32_t small_blocks;
  int32_t overflow;
} unfrag_snapshot_region;

enum {
  UNFRAG_RANGE_LIVE = 0,
  UNFRAG_RANGE_FREE = 1,
  UNFRAG_RANGE_PENDING = 2,
  UNFRAG_RANGE_UNMAPPED = 3,
  UNFRAG_RANGE_ASLEEP = 4,
};

typedef struct unfrag_snapshot_range {
  size_t struct_size;
  uint64_t address;
  uint64_t bytes;
  int32_t state;  // UNFRAG_RANGE_*
  uint64_t requested_bytes;
  unfrag_stream stream;
  const char* tag;
} unfrag_snapshot_range;

typedef struct unfrag_snapshot_mapping {
  size_t struct_size;
  uint64_t address;
  uint64_t chunk;
  int32_t stale;
} unfrag_snapshot_mapping;

// Each pool is followed by its regions, and each region by its ranges and then its mappings.
// Any callback may be null.
typedef struct unfrag_snapshot_visitor {
  size_t struct_size;
  void (*pool)(void* context, const unfrag_snapshot_pool* pool);
  void (*region)(void* context, const unfrag_snapshot_region* region);
  void (*range)(void* context, const unfrag_snapshot_range* range);
  void (*mapping)(void* context, const unfrag_snapshot_mapping* mapping);
} unfrag_snapshot_visitor;

unfrag_status unfrag_visit_snapshot(unfrag_allocator* allocator,
                                    const unfrag_snapshot_visitor* visitor, void* context);
unfrag_status unfrag_visit_largest_blocks(const unfrag_allocator* allocator, size_t count,
                                          void (*visit)(void* context, const unfrag_block* block),
                                          void* context);
unfrag_status unfrag_visit_history(const unfrag_allocator* allocator, uint64_t from_sequence,
                                   void (*visit)(void* context, const unfrag_event* event),
                                   void* context);

// --- Growable buffers (unfrag/growable_buffer.h) ---

// `tag` may be null.
unfrag_status unfrag_buffer_create(unfrag_allocator* allocator, size_t max_bytes, const char* tag,
                                   unfrag_buffer** buffer);
unfrag_status unfrag_buffer_resize(unfrag_buffer* buffer, size_t bytes, unfrag_stream stream);
// Given null, these five do nothing and return zero.
void unfrag_buffer_destroy(unfrag_buffer* buffer);
void* unfrag_buffer_data(const unfrag_buffer* buffer);
size_t unfrag_buffer_size(const unfrag_buffer* buffer);
size_t unfrag_buffer_max_size(const unfrag_buffer* buffer);
unfrag_pool unfrag_buffer_pool(const unfrag_buffer* buffer);

// --- Sleep and wake (unfrag/sleep.h) ---

typedef int32_t unfrag_contents;
enum { UNFRAG_CONTENTS_DROP = 0, UNFRAG_CONTENTS_KEEP = 1 };

unfrag_status unfrag_sleep(unfrag_allocator* allocator, unfrag_pool pool, unfrag_contents contents);
unfrag_status unfrag_wake(unfrag_allocator* allocator, unfrag_pool pool);

// --- NCCL, RDMA and other processes (unfrag/sharing.h) ---

// `tag` may be null.
unfrag_status unfrag_allocate_dedicated(unfrag_allocator* allocator, size_t bytes,
                                        unfrag_stream stream, const char* tag, void** block);
unfrag_status unfrag_export(unfrag_allocator* allocator, void* block, int socket);
unfrag_status unfrag_import(unfrag_allocator* allocator, int socket, unfrag_imported** imported);
// Given null, these three do nothing and return zero.
void unfrag_imported_destroy(unfrag_imported* imported);
void* unfrag_imported_data(const unfrag_imported* imported);
size_t unfrag_imported_size(const unfrag_imported* imported);

#pragma GCC visibility pop
#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // UNFRAG_C_API_H_
