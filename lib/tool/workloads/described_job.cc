// The program that a description stands for.

#include <algorithm>
#include <bit>
#include <map>

#include "lib/tool/workloads/description.h"
#include "lib/tool/workloads/program.h"

namespace unfrag::tool {
namespace {

// In whole numbers alone, so that a seed gives the same trace on every machine.
uint64_t Pick(Program& program, const Draw& draw) {
  const auto octave = [&] {
    return draw.least << program.Between(0, std::bit_width(draw.most / draw.least) - 1);
  };
  switch (draw.distribution) {
    case Draw::Distribution::kUniform:
      break;
    case Draw::Distribution::kLongTail:
      return program.Between(draw.least, program.Skewed(draw.least, draw.most));
    case Draw::Distribution::kPowersOfTwo:
      return octave();
    case Draw::Distribution::kLog:
      while (draw.most >= 2 * draw.least) {
        const uint64_t start = octave();
        const uint64_t value = program.Between(start, 2 * start - 1);
        if (value <= draw.most) return value;
      }
  }
  return program.Between(draw.least, draw.most);
}

class DescribedJob {
 public:
  DescribedJob(Program& program, const Description& description)
      : program_(program), description_(description) {
    DrawDimensions();
    for (const TensorGroup& group : description.tensors) {
      if (group.life != TensorGroup::Life::kRun) continue;
      for (uint64_t left = Evaluate(group.count); left > 0; --left) Make(group);
    }
  }

  void RunStep() {
    DrawDimensions();
    std::vector<Tensor> activations;
    for (const auto& [tick, group] : PlanStep()) {
      const Tensor tensor = Make(*group);
      FreeUpTo({step_, tick});
      if (group->life == TensorGroup::Life::kStep) {
        activations.push_back(tensor);
      } else if (group->life == TensorGroup::Life::kBrief) {
        deaths_.emplace(Time{step_, tick}, tensor);
      } else {
        const uint64_t steps = Pick(program_, group->steps);
        deaths_.emplace(Time{step_ + steps, program_.Between(steps == 0 ? tick : 0, kLastTick)},
                        tensor);
      }
    }
    FreeUpTo({step_++, kLastTick});
    std::ranges::reverse(activations);
    program_.Free(activations);
  }

 private:
  static constexpr uint64_t kLastTick = UINT32_MAX;
  using Time = std::pair<uint64_t, uint64_t>;  // A step, and a tick within it.

  void DrawDimensions() {
    for (const auto& [name, draw] : description_.dimensions) shape_[name] = Pick(program_, draw);
  }

  uint64_t Evaluate(const Product& product) {
    uint64_t value = 1;
    for (const auto& factor : product) {
      const std::string* name = std::get_if<std::string>(&factor);
      value *= name != nullptr ? shape_[*name] : Pick(program_, std::get<Draw>(factor));
    }
    return value;
  }

  // Each group is spread evenly over the step, so the groups take turns as a model's layers do.
  std::multimap<uint64_t, const TensorGroup*> PlanStep() {
    std::multimap<uint64_t, const TensorGroup*> plan;
    for (const TensorGroup& group : description_.tensors) {
      if (group.life == TensorGroup::Life::kRun) continue;
      const uint64_t count = Evaluate(group.count);
      for (uint64_t i = 0; i < count; ++i)
        plan.emplace(kLastTick * (2 * i + 1) / (2 * count), &group);
    }
    return plan;
  }

  Tensor Make(const TensorGroup& group) {
    constexpr uint64_t kChances = 1'000'000;
    const uint64_t streams = description_.streams;
    const uint64_t stream = program_.Between(0, streams - 1);
    const Tensor tensor = program_.New(Evaluate(group.bytes), stream);
    if (program_.Between(1, kChances) <= static_cast<uint64_t>(description_.shared * kChances)) {
      program_.Use(tensor, (stream + program_.Between(1, streams - 1)) % streams);
    }
    return tensor;
  }

  void FreeUpTo(Time now) {
    for (; !deaths_.empty() && deaths_.begin()->first <= now; deaths_.erase(deaths_.begin())) {
      program_.Free(deaths_.begin()->second);
    }
  }

  Program& program_;
  const Description& description_;
  std::map<std::string, uint64_t> shape_;
  std::multimap<Time, Tensor> deaths_;
  uint64_t step_ = 0;
};

}  // namespace

Iteration Described(Program& program, const Description& description) {
  return [job = DescribedJob(program, description)]() mutable { job.RunStep(); };
}

}  // namespace unfrag::tool
