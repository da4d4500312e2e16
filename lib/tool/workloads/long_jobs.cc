// Models of common programs around one decoder, written as sizes and lifetimes.

#include <deque>
#include <map>

#include "lib/tool/workloads/program.h"

namespace unfrag::tool {
namespace {

// A 1B Llama in half precision, with four query heads to each key. These are bytes for one token.
constexpr uint64_t kModelWidth = 2048;
constexpr uint64_t kHiddenRow = kModelWidth * kHalfBytes;
constexpr uint64_t kKeyRow = kHiddenRow / 4;
constexpr uint64_t kGateRow = 5632 * kHalfBytes;
constexpr uint64_t kLogitRow = 32000 * kFloatBytes;
constexpr uint64_t kDepth = 16;
// Weights, accumulated gradients and Adam's first and second moments.
constexpr uint64_t kTrainingCopies = 4;

constexpr uint64_t kCompute = 0;

void LoadWeights(Program& program, uint64_t layers) {
  for (uint64_t layer = 0; layer < layers; ++layer) {
    for (const uint64_t row :
         {kHiddenRow, kKeyRow, kKeyRow, kHiddenRow, kGateRow, kGateRow, kGateRow}) {
      program.New(kModelWidth * row);
    }
    program.New(2 * kHiddenRow);  // The norms' scales.
  }
}

// Attention, then a gated feed-forward. The layer's output is the last activation.
SavedLayer DecoderLayer(Program& program, uint64_t tokens) {
  SavedLayer layer;
  const auto save = [&](std::initializer_list<uint64_t> rows) {
    for (const uint64_t row : rows) layer.activations.push_back(program.New(tokens * row));
  };
  const auto project_and_add = [&] {
    Tensor sum = program.New(tokens * kHiddenRow);
    program.Replace(sum, tokens * kHiddenRow);
    layer.activations.push_back(sum);
  };
  save({kFloatBytes, kHiddenRow, kHiddenRow, kKeyRow, kKeyRow, kHiddenRow});
  project_and_add();
  save({kHiddenRow, kGateRow, kGateRow, kGateRow});
  project_and_add();
  return layer;
}

std::vector<SavedLayer> Forward(Program& program, uint64_t layers, uint64_t tokens) {
  std::vector<SavedLayer> saved;
  while (saved.size() < layers) saved.push_back(DecoderLayer(program, tokens));
  return saved;
}

// A tensor that another stream fills for the compute stream to read.
Tensor Receive(Program& program, uint64_t bytes, uint64_t stream) {
  const Tensor tensor = program.New(bytes, stream);
  program.Use(tensor, kCompute);
  return tensor;
}

}  // namespace

// Training at one shape. While a batch of images is computed, a second stream copies in the next.
Iteration Prefetch(Program& program) {
  constexpr uint64_t kCopyStream = 1, kImageBytes = kFloatBytes * 3 * 448 * 448, kImageTokens = 256;
  LoadWeights(program, kTrainingCopies * kDepth);
  const uint64_t images = program.Between(10, 18);
  const uint64_t tokens = images * kImageTokens + program.Between(0, 255);
  return
      [&program, images, tokens, next = program.New(images * kImageBytes, kCopyStream)]() mutable {
        for (int accumulated = 0; accumulated < 3; ++accumulated) {
          const Tensor batch = std::exchange(next, program.New(images * kImageBytes, kCopyStream));
          program.Use(batch, kCompute);
          Backward(program, Forward(program, kDepth, tokens));
          program.Free(batch);
        }
      };
}

// A middle stage of a one-forward-one-backward pipeline, with a stream to each neighbour.
Iteration Pipeline(Program& program) {
  constexpr uint64_t kStageLayers = 6, kMicrobatches = 8, kInFlight = 4;
  constexpr uint64_t kPreviousStage = 1, kNextStage = 2;
  struct Microbatch {
    Tensor input = 0;
    std::vector<SavedLayer> layers;
  };
  LoadWeights(program, kTrainingCopies * kStageLayers);
  return [&program] {
    std::deque<Microbatch> waiting;
    for (uint64_t started = 0; started < kMicrobatches || !waiting.empty();) {
      if (started < kMicrobatches && waiting.size() < kInFlight) {
        const uint64_t tokens = program.Between(512, 6144);
        const Tensor input = Receive(program, tokens * kHiddenRow, kPreviousStage);
        waiting.push_back({input, Forward(program, kStageLayers, tokens)});
        program.Use(waiting.back().layers.back().activations.back(), kNextStage);
        ++started;
        continue;
      }
      const uint64_t bytes = program.Bytes(waiting.front().input);
      const Tensor from_next = Receive(program, bytes, kNextStage);
      Backward(program, std::move(waiting.front().layers));
      const Tensor to_previous = program.New(bytes);
      program.Use(to_previous, kPreviousStage);
      program.Free({from_next, waiting.front().input, to_previous});
      waiting.pop_front();
    }
  };
}

// Training at a new length each step. A hook copies some rows of each layer's output, and a monitor
// keeps them for 25 steps, so they outlive all that lay around them.
Iteration Hooks(Program& program) {
  constexpr uint64_t kKeptSteps = 25;
  LoadWeights(program, kTrainingCopies * kDepth);
  return [&program, samples = std::deque<Tensor>()]() mutable {
    const uint64_t tokens = program.Between(1024, 4096);
    std::vector<SavedLayer> layers;
    while (layers.size() < kDepth) {
      layers.push_back(DecoderLayer(program, tokens));
      samples.push_back(program.New(program.Between(128, 1024) * kHiddenRow));
    }
    Backward(program, std::move(layers));
    for (; samples.size() > kKeptSteps * kDepth; samples.pop_front()) program.Free(samples.front());
  };
}

// Continuous batching. Each request keeps keys and values for every layer until its answer ends.
Iteration KvCache(Program& program) {
  constexpr uint64_t kMostRequests = 64;
  LoadWeights(program, kDepth);
  const auto prefill = [&program](uint64_t prompt_tokens, uint64_t answer_tokens) {
    std::vector<Tensor> cache;
    Tensor hidden = program.New(prompt_tokens * kHiddenRow);
    while (cache.size() < 2 * kDepth) {
      std::vector<Tensor> activations = DecoderLayer(program, prompt_tokens).activations;
      for (int i = 0; i < 2; ++i) {
        cache.push_back(program.New((prompt_tokens + answer_tokens) * kKeyRow));
      }
      std::swap(hidden, activations.back());
      program.Free(activations);
    }
    program.Replace(hidden, prompt_tokens * kLogitRow);
    program.Free(hidden);
    return cache;
  };
  using CachesByEnd = std::multimap<uint64_t, std::vector<Tensor>>;
  return [&program, prefill, decoded = uint64_t{0}, caches = CachesByEnd()]() mutable {
    for (uint64_t arrivals = program.Between(1, 7); arrivals > 0 && caches.size() < kMostRequests;
         --arrivals) {
      const uint64_t answer_tokens = program.Skewed(16, 2048);
      caches.emplace(decoded + answer_tokens, prefill(program.Skewed(64, 8192), answer_tokens));
    }
    decoded += 48;
    for (; !caches.empty() && caches.begin()->first <= decoded; caches.erase(caches.begin())) {
      program.Free(caches.begin()->second);
    }
  };
}

// A cache of encoded documents. To run the model on a batch, it evicts entries at random until the
// workspace fits within the cache's allowance.
Iteration Eviction(Program& program) {
  constexpr uint64_t kAllowanceBytes = 4096 * kMebibyte;
  LoadWeights(program, 3 * kDepth);
  return [&program, cached_bytes = uint64_t{0}, entries = std::vector<Tensor>()]() mutable {
    while (cached_bytes < kAllowanceBytes) {
      entries.push_back(program.New(program.Between(256, 3072) * kHiddenRow));
      cached_bytes += program.Bytes(entries.back());
    }
    const uint64_t workspace_bytes = program.Between(256, 1536) * kMebibyte;
    while (cached_bytes + workspace_bytes > kAllowanceBytes) {
      std::swap(entries[program.Between(0, entries.size() - 1)], entries.back());
      cached_bytes -= program.Bytes(entries.back());
      program.Free(entries.back());
      entries.pop_back();
    }
    program.Free(program.New(workspace_bytes));
  };
}

}  // namespace unfrag::tool
