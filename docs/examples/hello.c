// Allocates from C, and reads the statistics.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unfrag/c_api.h>

static void check(unfrag_status status) {
  if (status == UNFRAG_OK) return;
  fprintf(stderr, "%s\n", unfrag_last_error());
  exit(1);
}

int main(void) {
  unfrag_allocator* allocator;
  check(unfrag_create("budget=1GiB", NULL, &allocator));

  const unfrag_allocate_options options = {.struct_size = sizeof options, .tag = "weights"};
  void* block;
  check(unfrag_allocate(allocator, 100 << 20, NULL, &options, &block));

  unfrag_stats stats = {.struct_size = sizeof stats};
  check(unfrag_get_stats(allocator, &stats));
  printf("%" PRIu64 " bytes live, %" PRIu64 " held\n", stats.live_bytes, stats.physical_bytes);

  check(unfrag_free(allocator, block));
  unfrag_destroy(allocator);
  return stats.live_bytes == 100 << 20 ? 0 : 1;
}
