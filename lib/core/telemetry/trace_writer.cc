#include "lib/core/telemetry/trace_writer.h"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace unfrag::internal {

absl::StatusOr<std::unique_ptr<TraceWriter>> TraceWriter::Open(const std::string& pattern,
                                                               int device) {
  const std::string process = absl::StrCat(getpid());
  std::filesystem::path path =
      absl::StrReplaceAll(pattern, {{"%p", process}, {"%d", absl::StrCat(device)}});
  while (true) {
    FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (file.valid() && flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      path.replace_extension(absl::StrCat(".", process, "-", device, path.extension().string()));
      continue;
    }
    // A pipe cannot be truncated, and need not be.
    if (file.valid() && (ftruncate(file.get(), 0) == 0 || errno == EINVAL)) {
      std::unique_ptr<TraceWriter> writer(new TraceWriter(std::move(file)));
      if (writer->Append("# unfrag trace, version 1\nop,id,bytes,stream\n")) return writer;
    }
    return SystemError(absl::StatusCode::kInvalidArgument,
                       absl::StrCat("cannot record a trace in ", path.string()));
  }
}

void TraceWriter::Write(const Event& event) {
  switch (event.kind) {
    case Event::Kind::kAllocate:
      block_at_[event.address] = next_block_;
      Append(absl::StrCat("alloc,", next_block_++, ",", event.bytes, ",", NumberOf(event.stream),
                          "\n"));
      break;
    case Event::Kind::kUse:
      Append(absl::StrCat("use,", block_at_[event.address], ",,", NumberOf(event.stream), "\n"));
      break;
    case Event::Kind::kFree:
      Append(absl::StrCat("free,", block_at_[event.address], ",,\n"));
      block_at_.erase(event.address);
      break;
    case Event::Kind::kStep:
      Append("step,,,\n");
      break;
    case Event::Kind::kOutOfMemory:  // A comment, so that every reader of version 1 takes it.
      Append(absl::StrCat("# out of memory: ", event.bytes, " bytes were refused on stream ",
                          NumberOf(event.stream), "\n"));
      break;
    case Event::Kind::kTrim:
      Append(absl::StrCat("# trim: keep ", event.bytes, " bytes\n"));
      break;
    default:  // A replay makes its own decisions.
      break;
  }
}

void TraceWriter::WriteCapacity(uint64_t bytes) {
  Append(absl::StrCat("# capacity: ", bytes, " bytes\n"));
}

uint64_t TraceWriter::NumberOf(Stream stream) {
  return stream == nullptr ? 0 : streams_.try_emplace(stream, streams_.size() + 1).first->second;
}

// After a failed write the trace ends: a gap in it would be worse, and so would a failed job.
bool TraceWriter::Append(const std::string& text) {
  for (size_t sent = 0; file_.valid() && sent < text.size();) {
    const ssize_t count = write(file_.get(), text.data() + sent, text.size() - sent);
    if (count > 0) {
      sent += count;
    } else if (errno != EINTR) {
      file_ = FileDescriptor();
    }
  }
  return file_.valid();
}

}  // namespace unfrag::internal
