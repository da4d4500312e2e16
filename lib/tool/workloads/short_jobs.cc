#include <array>

#include "lib/tool/workloads/program.h"

namespace unfrag::tool {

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

}  // namespace unfrag::tool
