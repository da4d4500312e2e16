/* Controls libunfrag_sim.so, a simulated CUDA driver. See docs/simulator.md.
 *
 * The library exports the real driver API beside these functions. Link it or dlopen it. Every
 * function here is thread-safe, and none counts as a driver call. Results of type int are CUresult
 * values; streams are CUstream values. */
#ifndef UNFRAG_SIM_H_
#define UNFRAG_SIM_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Forgets all memory, streams, events, graphs, counters, failures, reports, the hook and a
 * shutdown. Settings return to their defaults, overridden by the environment variable UNFRAG_SIM.
 * cuInit stays in effect, and retained contexts stay valid and current. */
void unfrag_sim_reset(void);

/* Applies settings such as "capacity=24GiB,lag=step", in the syntax of UNFRAG_SIM. Returns null,
 * or changes nothing and returns the reason, which lasts until this thread's next call here.
 *
 *   devices=1               number of devices, up to 16
 *   capacity=80GiB          memory of each device
 *   taken=0                 memory of each device that another process holds
 *   reclaimable=0           memory that is not counted as free, but that the driver takes back when
 *                           an allocation needs it, as from an idle cudaMallocAsync pool
 *   page_tables=0           memory that a device spends on each mapping, device or host chunk, from
 *                           its first access until the unmap. Where it is lacking, cuMemSetAccess
 *                           stops at that mapping with CUDA_ERROR_OUT_OF_MEMORY
 *   host_capacity=64TiB     limit on all host chunks together. They take no real memory
 *   host_chunks=yes         yes, no, or refused (advertised, but cuMemCreate fails). They also need
 *                           driver_version 12020, and attribute 141 tells of them from 12090
 *   numa_nodes=1            the last is the nearest (attribute 134). With 0, that is -1; use node 0
 *   granularity=2MiB        minimum granularity, of device and host chunks
 *   address_space=64TiB     limit on all reservations together
 *   max_reservation=64TiB   limit on one reservation
 *   driver_version=13000
 *   vmm=yes                 yes, no, or refused (advertised, but reserving fails)
 *   fabric=no               yes, no, or refused (advertised, but cuMemCreate fails)
 *   rdma=yes                yes, no, or refused (advertised, but cuMemSetAccess fails)
 *   posix_fd=yes            yes, no, or refused (advertised, but cuMemCreate fails)
 *   peers=yes               whether devices can reach each other
 *   lag=step                step: work stays pending until waited for; none: it ends at once
 *   slow_events=no          whether the first query after each record says "not ready"
 *   vmm_waits=no            yes: cuMemSetAccess and cuMemUnmap block until the work of all devices
 *                           has ended, which the host is not told; all: create, map and release too
 *   vmm_sleep_us=0          time that each create, map, access, unmap and release takes
 *   print_reports=no        whether reports also go to standard error */
const char* unfrag_sim_configure(const char* settings);

/* A counter's value, or -1 for an unknown name.
 *
 * Levels: physical_bytes, peak_physical_bytes (both over all devices; "physical_bytes.1" is device
 *   1 alone), host_bytes, peak_host_bytes (host chunks), page_table_bytes (these three are no part
 *   of physical_bytes), reserved_bytes, handles, mappings, reservations, events, streams, graphs,
 *   host_buffers, pending_work.
 * Settings: host_capacity.
 * Handles for which a call succeeded: create, map, access, unmap, release; and of those, for host
 *   chunks, host_create and host_release.
 * Totals: host_waits (stream, event and context synchronizations), context_waits (the last kind
 *   alone), stream_waits, vmm_waits (VMM calls that blocked on work), deadlocks, copied_bytes,
 *   failures (injected ones), reports, calls, and the calls of one function by its name without a
 *   version suffix, as in "cuMemGetInfo". */
int64_t unfrag_sim_counter(const char* name);

/* Zeroes the totals and handle counts, and lowers the peaks to the present levels. */
void unfrag_sim_reset_counters(void);

#define UNFRAG_SIM_FOREVER UINT64_MAX

/* A failing cuMemSetAccess or cuMemUnmap first takes effect on half of its mappings, rounded down,
 * starting at the lowest address. */
#define UNFRAG_SIM_PARTIAL 1u

/* Makes `count` calls in a row fail with `code`, starting with the `nth` from now (1 is the next).
 * `function` is a name without a version suffix, or null for all functions but cuGetErrorName,
 * cuGetErrorString and cuGetProcAddress. Several requests may be armed at once. */
int unfrag_sim_fail(const char* function, uint64_t nth, uint64_t count, int code, unsigned flags);
void unfrag_sim_clear_failures(void);

/* Between these two, which nest, the calling thread's driver calls are a test's own: they are not
 * failed, hooked or blocked by vmm_waits, and add nothing to calls, waits or copied_bytes. */
void unfrag_sim_pause(void);
void unfrag_sim_resume(void);

/* Calls `hook` at the start of every driver call, on the caller's thread with no simulator lock
 * held, so it may block or call the simulator. Null removes it. */
void unfrag_sim_set_hook(void (*hook)(const char* function, void* user), void* user);

/* The text of a breach of the driver contract, such as "rule 28: ...", or null past the last. It
 * lasts until this thread's next call here. The first 100 are kept; the counter has them all. */
const char* unfrag_sim_report(uint64_t index);
void unfrag_sim_clear_reports(void);

#define UNFRAG_SIM_READ 1u
#define UNFRAG_SIM_WRITE 2u

/* Queues a stand-in kernel that counts as reading or writing a range, but changes no bytes. With a
 * size of zero it only keeps the stream busy. It can be captured. It is never failed or hooked, and
 * needs a current context only on a default stream. */
int unfrag_sim_launch(void* stream, uint64_t address, uint64_t size, unsigned access);

/* Queues work that cannot end until unfrag_sim_release_holds, like a receive from a rank that has
 * yet to send. It holds up what is ordered after it, on any stream, and even under lag=none. A call
 * that blocks on any of that is reported as a deadlock (rule 97); then that hold ends and the call
 * goes on. Otherwise it is like a stand-in kernel of size zero. */
int unfrag_sim_hold(void* stream);
void unfrag_sim_release_holds(void);

/* Lets the next `count` pieces of a stream's work end, with whatever they wait for, short of held
 * work. The host has not seen them end until a query or a wait tells it so. */
int unfrag_sim_advance(void* stream, uint64_t count);

/* The same for `count` pieces of work, each from a busy stream that `seed` picks. */
void unfrag_sim_advance_any(uint64_t seed, uint64_t count);

/* Ends all work on all devices, as the program's own wait would, but counts no wait. It also runs
 * the destructors of user objects, which otherwise come 32 driver calls late. */
void unfrag_sim_drain(void);

/* Identifies the physical byte behind an address: aliases agree, and a value never comes back for
 * other memory. Zero if nothing is mapped there. */
uint64_t unfrag_sim_physical_address(uint64_t address);

/* From now on every driver call fails with CUDA_ERROR_DEINITIALIZED, as at process exit. */
void unfrag_sim_shutdown(void);

#ifdef __cplusplus
}
#endif

#endif /* UNFRAG_SIM_H_ */
