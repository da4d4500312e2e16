#include "perf/workloads/workloads.h"

#include <array>
#include <functional>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint64_t kHalfBytes = 2;
constexpr uint64_t kFloatBytes = 4;

using Tensor = uint32_t;

// What a workload is written with.
class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {}

  // The standard's distributions differ between libraries; its engines do not.
  uint64_t Between(uint64_t least, uint64_t most) { return least + random_() % (most - least + 1); }
  // Mostly short, as prompts are.
  uint64_t Skewed(uint64_t least, uint64_t most) { return Between(least, Between(least, most)); }

  Tensor New(uint64_t bytes, uint64_t stream = 0) {
    return builder_.Alloc({.bytes = bytes, .stream = *builder_.Stream(stream)});
  }
  void Use(Tensor tensor, uint64_t stream) { builder_.Use(tensor, *builder_.Stream(stream)); }
  void Free(Tensor tensor) { builder_.Free(tensor); }
  void Free(const std::vector<Tensor>& tensors) {
    for (const Tensor tensor : tensors) Free(tensor);
  }
  // Makes the new tensor while the old one is still live, as an operator does.
  void Replace(Tensor& tensor, uint64_t bytes, uint64_t stream = 0) {
    Free(std::exchange(tensor, New(bytes, stream)));
  }
  uint64_t Bytes(Tensor tensor) const { return builder_.trace().blocks[tensor].bytes; }
  TraceBuilder& builder() { return builder_; }

 private:
  std::mt19937_64 random_;
  TraceBuilder builder_;
};

// A workload allocates what lasts, and returns one iteration.
using Iteration = std::function<void()>;

// What a layer keeps for the backward pass.
struct SavedLayer {
  std::vector<Tensor> activations;
  std::vector<uint64_t> weight_bytes;
};

// Frees the layers last to first, as their gradients appear. Returns the weights' gradients.
std::vector<Tensor> Backward(Program& program, std::vector<SavedLayer> layers) {
  std::vector<Tensor> gradients;
  Tensor flowing = program.New(kFloatBytes);
  for (; !layers.empty(); layers.pop_back()) {
    for (auto& saved = layers.back().activations; !saved.empty(); saved.pop_back()) {
      program.Replace(flowing, program.Bytes(saved.back()));
      program.Free(saved.back());
    }
    for (const uint64_t bytes : layers.back().weight_bytes) gradients.push_back(program.New(bytes));
  }
  program.Free(flowing);
  return gradients;
}

// A 12-layer decoder under Adam. A second stream reads each gradient, as an all-reduce would.
Iteration Transformer(Program& program) {
  constexpr uint64_t kLayers = 12, kWidth = 768, kHeads = 12, kVocabulary = 50257;
  constexpr uint64_t kRow = kWidth * kHalfBytes, kSquare = kWidth * kRow;
  const std::vector<uint64_t> weights = {kRow, 3 * kSquare, kSquare,
                                         kRow, 4 * kSquare, 4 * kSquare};
  for (int copy = 0; copy < 3; ++copy) {  // The weights and Adam's two moments.
    program.New(kVocabulary * kRow);
    for (uint64_t i = 0; i < kLayers * weights.size(); ++i)
      program.New(weights[i % weights.size()]);
  }
  return [&program, weights] {
    const uint64_t length = program.Skewed(64, 1024);
    const uint64_t tokens = program.Between(2, 8) * length;
    std::vector<SavedLayer> layers(kLayers, {.weight_bytes = weights});
    for (SavedLayer& layer : layers) {
      const Tensor scores = program.New(tokens * kHeads * length * kHalfBytes);
      layer.activations = {program.New(tokens * kFloatBytes), program.New(program.Bytes(scores))};
      program.Free(scores);
      for (const uint64_t rows : {1, 3, 1, 1, 4, 4}) {
        layer.activations.push_back(program.New(rows * tokens * kRow));
      }
    }
    layers.push_back({{program.New(tokens * kVocabulary * kHalfBytes)}, {kVocabulary * kRow}});

    const std::vector<Tensor> gradients = Backward(program, std::move(layers));
    for (const Tensor gradient : gradients) {
      program.Use(gradient, 1);
      program.Free(program.New(2 * program.Bytes(gradient)));  // The update, in full precision.
    }
    program.Free(gradients);
  };
}

// A residual network trained on images of a new size each step, loaded on a second stream.
Iteration Vision(Program& program) {
  program.New(100 * kMebibyte);  // The weights, flattened.
  return [&program] {
    constexpr uint64_t kBatch = 16;
    const uint64_t height = 32 * program.Between(4, 16);
    const uint64_t pixels = kBatch * height * 32 * program.Between(4, 16);
    const Tensor images = program.New(3 * pixels * kFloatBytes, 1);
    program.Use(images, 0);

    std::vector<SavedLayer> layers;
    uint64_t channels = 64;
    uint64_t cells = pixels / 16;
    for (const int depth : {3, 4, 6, 3}) {
      const uint64_t feature_bytes = channels * cells * kFloatBytes;
      for (int i = 0; i < depth; ++i) {
        const Tensor workspace = program.New(program.Between(1, 3 * feature_bytes));
        layers.push_back({{program.New(feature_bytes), program.New(channels * kFloatBytes),
                           program.New(feature_bytes), program.New(4 * feature_bytes)},
                          {17 * channels * channels * kFloatBytes, channels * kFloatBytes}});
        program.Free(workspace);
      }
      channels *= 2;
      cells /= 4;
    }
    program.Free(Backward(program, std::move(layers)));
    program.Free(images);
  };
}

// Four streams, each decoding a request whose key-value cache is replaced by a longer one at every
// pass. The default stream reads the logits. Requests end at different times.
Iteration Serving(Program& program) {
  constexpr uint64_t kLayers = 16, kTokenBytes = 4096, kLogitBytes = 128256 * kFloatBytes;
  struct Request {
    uint64_t batch = 0;
    uint64_t tokens = 0;
    uint64_t passes_left = 0;
    std::vector<Tensor> cache;
  };
  for (uint64_t i = 0; i < kLayers; ++i) program.New(60 * kMebibyte);

  const auto pass = [&program](Request& request, uint64_t stream) {
    const bool prefill = request.cache.empty();
    if (prefill)
      request = {program.Between(1, 8), program.Skewed(16, 2048), program.Between(2, 12)};
    const uint64_t cache_bytes = request.batch * ++request.tokens * kTokenBytes;
    const uint64_t hidden_bytes = prefill ? cache_bytes : request.batch * kTokenBytes;
    Tensor hidden = program.New(hidden_bytes, stream);
    for (uint64_t layer = 0; layer < kLayers; ++layer) {
      if (prefill) {
        request.cache.push_back(program.New(cache_bytes, stream));
      } else {
        program.Replace(request.cache[layer], cache_bytes, stream);
      }
      program.Replace(hidden, 4 * hidden_bytes, stream);
      program.Replace(hidden, hidden_bytes, stream);
    }
    program.Replace(hidden, request.batch * kLogitBytes, stream);
    program.Use(hidden, 0);
    program.Free(hidden);
    if (--request.passes_left == 0) program.Free(std::exchange(request.cache, {}));
  };
  return [pass, requests = std::array<Request, 4>()]() mutable {
    for (size_t i = 0; i < 3 * requests.size(); ++i) {
      pass(requests[i % requests.size()], 1 + i % requests.size());
    }
  };
}

// Frees every other block, then asks on another stream for all of that space in one piece.
Iteration Checkerboard(Program& program) {
  return [&program] {
    std::array<std::vector<Tensor>, 2> squares;
    uint64_t hole_bytes = 0;
    for (uint64_t i = 0, count = program.Between(16, 32); i < count; ++i) {
      squares[i % 2].push_back(program.New(program.Between(64 * kMebibyte, 192 * kMebibyte)));
      if (i % 2 == 0) hole_bytes += program.Bytes(squares[0].back());
    }
    program.Free(squares[0]);
    const Tensor large = program.New(hole_bytes, program.Between(0, 1));
    program.Free(squares[1]);
    program.Free(large);
  };
}

struct Workload {
  const char* name;
  Iteration (*start)(Program&);
};
constexpr std::array<Workload, 4> kWorkloads = {{{"transformer", Transformer},
                                                 {"vision", Vision},
                                                 {"serving", Serving},
                                                 {"checkerboard", Checkerboard}}};

}  // namespace

std::vector<std::string> WorkloadNames() {
  std::vector<std::string> names;
  names.reserve(kWorkloads.size());
  for (const Workload& workload : kWorkloads) names.emplace_back(workload.name);
  return names;
}

absl::StatusOr<Trace> MakeWorkload(const std::string& name, uint64_t seed, uint64_t steps) {
  for (const Workload& workload : kWorkloads) {
    if (!absl::EqualsIgnoreCase(name, workload.name)) continue;
    Program program(seed);
    const Iteration iterate = workload.start(program);
    for (uint64_t step = 0; step < steps; ++step) {
      if (program.builder().trace().rows.size() > kMaxRows) {
        return absl::InvalidArgumentError(
            absl::StrCat("at most ", step - 1, " steps of ", name, " fit in ", kMaxRows, " rows"));
      }
      iterate();
      program.builder().Step();
    }
    return std::move(program.builder()).Finish();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "there is no workload \"", name, "\": choose from ", absl::StrJoin(WorkloadNames(), ", ")));
}

}  // namespace unfrag::tool
