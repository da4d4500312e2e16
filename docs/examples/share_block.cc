// Shares a block with another process over a Unix socket.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

constexpr size_t kBytes = 50 * kMiB;

void Produce(int socket) {
  UseDevice(0);
  auto allocator = Check(unfrag::Allocator::Create());
  // A dedicated block shows the importer no other block's bytes.
  void* block = Check(unfrag::AllocateDedicated(*allocator, kBytes));
  Fill(block, 0, kBytes, 42);
  Check(cuCtxSynchronize());  // Ordering work between the processes is up to them.
  Check(unfrag::Export(*allocator, block, socket));
  Check(allocator->Free(block));  // The memory stays until the importer lets go.
}

void Consume(int socket) {
  UseDevice(0);
  auto allocator = Check(unfrag::Allocator::Create());
  auto block = Check(unfrag::ImportedBlock::Import(*allocator, socket));
  Expect(ByteAt(block->data(), kBytes - 1) == 42, "the bytes did not arrive");
  std::printf("received %s\n", unfrag::FormatSize(block->size()).c_str());
}

int main() {
  int sockets[2];
  Expect(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "socketpair failed");
  const pid_t child = fork();  // Before CUDA starts, or the child could not use it.
  Expect(child >= 0, "fork failed");
  close(sockets[child == 0 ? 0 : 1]);
  if (child == 0) {
    Consume(sockets[1]);
    return 0;
  }
  Produce(sockets[0]);
  int status = 0;
  Expect(waitpid(child, &status, 0) == child && status == 0, "the importer failed");
}
