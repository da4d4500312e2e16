// The C face of unfrag/growable_buffer.h, unfrag/sleep.h and unfrag/sharing.h.

#include "absl/strings/str_cat.h"
#include "lib/hosts/c/boundary.h"
#include "unfrag/growable_buffer.h"
#include "unfrag/sharing.h"
#include "unfrag/sleep.h"

struct unfrag_buffer {
  std::unique_ptr<unfrag::GrowableBuffer> object;
};

struct unfrag_imported {
  std::unique_ptr<unfrag::ImportedBlock> object;
};

namespace unfrag::c_abi {
#pragma GCC visibility push(default)
extern "C" {

unfrag_status unfrag_buffer_create(unfrag_allocator* allocator, size_t max_bytes, const char* tag,
                                   unfrag_buffer** buffer) {
  return CallInto(allocator, buffer, [&](Allocator& self) {
    return NewHandle<unfrag_buffer>(GrowableBuffer::Create(self, max_bytes, TextOrEmpty(tag)));
  });
}

unfrag_status unfrag_buffer_resize(unfrag_buffer* buffer, size_t bytes, unfrag_stream stream) {
  return Call(buffer, [&](GrowableBuffer& self) { return self.Resize(bytes, stream); });
}

void unfrag_buffer_destroy(unfrag_buffer* buffer) { delete buffer; }

void* unfrag_buffer_data(const unfrag_buffer* buffer) {
  return buffer ? buffer->object->data() : nullptr;
}

size_t unfrag_buffer_size(const unfrag_buffer* buffer) {
  return buffer ? buffer->object->size() : 0;
}

size_t unfrag_buffer_max_size(const unfrag_buffer* buffer) {
  return buffer ? buffer->object->max_size() : 0;
}

unfrag_pool unfrag_buffer_pool(const unfrag_buffer* buffer) {
  return buffer ? static_cast<unfrag_pool>(buffer->object->pool()) : 0;
}

unfrag_status unfrag_sleep(unfrag_allocator* allocator, unfrag_pool pool,
                           unfrag_contents contents) {
  return Call(allocator, [&](Allocator& self) {
    if (contents == UNFRAG_CONTENTS_DROP) return Sleep(self, PoolId{pool}, Contents::kDrop);
    if (contents == UNFRAG_CONTENTS_KEEP) return Sleep(self, PoolId{pool}, Contents::kKeep);
    return absl::InvalidArgumentError(absl::StrCat(contents, " is not an UNFRAG_CONTENTS_ value"));
  });
}

unfrag_status unfrag_wake(unfrag_allocator* allocator, unfrag_pool pool) {
  return Call(allocator, [&](Allocator& self) { return Wake(self, PoolId{pool}); });
}

unfrag_status unfrag_allocate_dedicated(unfrag_allocator* allocator, size_t bytes,
                                        unfrag_stream stream, const char* tag, void** block) {
  return CallInto(allocator, block,
                  [&](Allocator& self) { return AllocateDedicated(self, bytes, stream, tag); });
}

unfrag_status unfrag_export(unfrag_allocator* allocator, void* block, int socket) {
  return Call(allocator, [&](Allocator& self) { return Export(self, block, socket); });
}

unfrag_status unfrag_import(unfrag_allocator* allocator, int socket, unfrag_imported** imported) {
  return CallInto(allocator, imported, [&](Allocator& self) {
    return NewHandle<unfrag_imported>(ImportedBlock::Import(self, socket));
  });
}

void unfrag_imported_destroy(unfrag_imported* imported) { delete imported; }

void* unfrag_imported_data(const unfrag_imported* imported) {
  return imported ? imported->object->data() : nullptr;
}

size_t unfrag_imported_size(const unfrag_imported* imported) {
  return imported ? imported->object->size() : 0;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace unfrag::c_abi
