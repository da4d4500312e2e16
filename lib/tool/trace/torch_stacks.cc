#include "lib/tool/trace/torch_stacks.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/tool/trace/text.h"

namespace unfrag::tool {
namespace {

constexpr size_t kMostFrames = 32;

// Installed packages, Python's own library, and code that PyTorch generates.
bool IsLibraryFile(absl::string_view file) {
  constexpr std::array kMarks = {"/site-packages/", "/dist-packages/", "/lib/python3",   "/torch/",
                                 "/torchinductor_", "<frozen ",        "<eval_with_key>"};
  const std::string path = absl::StrReplaceAll(absl::AsciiStrToLower(file), {{"\\", "/"}});
  return std::ranges::any_of(kMarks,
                             [&](const char* mark) { return absl::StrContains(path, mark); });
}

// Those of a C++ function can fill several lines.
absl::string_view WithoutParameters(absl::string_view function) {
  constexpr absl::string_view kAnonymous = "(anonymous namespace)";
  size_t at = function.find('(');
  while (at != absl::string_view::npos && absl::StartsWith(function.substr(at), kAnonymous)) {
    at = function.find('(', at + 1);
  }
  return function.substr(0, at);
}

}  // namespace

uint32_t TorchStacks::StackOf(Document::Value owner) {
  const Document::Value list = document_.Find(owner, "frames");
  if (!list.is_list()) return 0;
  const auto [known, added] = stacks_.try_emplace(uint32_t{list.index}, 0);
  if (!added) return known->second;

  struct Kept {
    std::vector<uint32_t> frames;
    std::optional<uint32_t> site;
  } python, native;
  for (const Document::Value entry : document_.List(list)) {
    if (!entry.is_dictionary()) continue;
    const Frame frame = FrameOf(entry);
    Kept& kept = frame.python ? python : native;
    const bool is_site = frame.telling && !kept.site;
    if (is_site) kept.site = frame.index;
    if (is_site || kept.frames.size() < kMostFrames) kept.frames.push_back(frame.index);
  }
  // Dozens of PyTorch's own C++ frames come first, so they are dropped if there are Python ones.
  const Kept& kept = python.frames.empty() ? native : python;
  return known->second = builder_.Stack(kept.frames, kept.site);
}

bool TorchStacks::InEmptyCache(Document::Value event) {
  const Document::Value list = document_.Find(event, "frames");
  if (!list.is_list()) return false;
  const auto [known, added] = in_empty_cache_.try_emplace(uint32_t{list.index}, false);
  if (!added) return known->second;
  // Only the innermost Python frame: the program may have a function of that name too.
  for (const Document::Value entry : document_.List(list)) {
    if (!entry.is_dictionary()) continue;
    const Frame frame = FrameOf(entry);
    const std::string& text = builder_.trace().frames[frame.index];
    if (frame.python) return known->second = absl::StartsWith(text, "empty_cache (");
    if (absl::StrContains(text, "::emptyCache (")) return known->second = true;
  }
  return false;
}

TorchStacks::Frame TorchStacks::FrameOf(Document::Value entry) {
  const auto [known, added] = frames_.try_emplace(uint32_t{entry.index});
  if (!added) return known->second;
  const absl::string_view path = document_.Text(document_.Find(entry, "filename"));
  const std::string file = Printable(path, 300);
  const bool python = absl::EndsWith(path, ".py") || absl::StartsWith(path, "<");
  const absl::string_view function = document_.Text(document_.Find(entry, "name"));
  const std::string name = Printable(python ? function : WithoutParameters(function), 200);
  const std::string text =
      absl::StrFormat("%s (%s:%d)", name, file, document_.NumberAt(entry, "line").value_or(0));
  // The backward pass has no Python frames, but its nodes have names such as MmBackward0.
  const bool telling = python ? !IsLibraryFile(file) : absl::StrContains(name, "Backward");
  return known->second = {builder_.Frame(text), python, telling};
}

}  // namespace unfrag::tool
