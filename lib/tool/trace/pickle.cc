// The data-only part of Python's pickle machine, as Lib/pickletools.py describes it.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "lib/tool/trace/document.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

enum class Opcode : uint8_t {
  kProto = 0x80,
  kFrame = 0x95,
  kStop = '.',
  kMark = '(',
  // Scalars.
  kNone = 'N',
  kTrue = 0x88,
  kFalse = 0x89,
  kInt1 = 'K',
  kInt2 = 'M',
  kInt4 = 'J',
  kLong1 = 0x8A,
  kFloat = 'G',
  kUnicode1 = 0x8C,
  kUnicode4 = 'X',
  kUnicode8 = 0x8D,
  kBytes1 = 'C',
  kBytes4 = 'B',
  kBytes8 = 0x8E,
  // Containers.
  kEmptyList = ']',
  kEmptyTuple = ')',
  kEmptySet = 0x8F,
  kEmptyDict = '}',
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTuple = 't',
  kFrozenSet = 0x91,
  kAppend = 'a',
  kAppends = 'e',
  kAddItems = 0x90,
  kSetItem = 's',
  kSetItems = 'u',
  // The memo.
  kMemoize = 0x94,
  kPut1 = 'q',
  kPut4 = 'r',
  kGet1 = 'h',
  kGet4 = 'j',
};

// GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ(_EX), EXT1/2/4 and (BIN)PERSID.
constexpr absl::string_view kCodeOpcodes = "c\x93ioRb\x81\x92\x82\x83\x84PQ";
constexpr uint64_t kNewestProtocol = 5;

class Unpickler {
 public:
  Unpickler(Input& input, Document& document) : input_(input), document_(document) {}

  absl::Status Run() {
    for (bool stopped = false; !stopped;) {
      const uint64_t offset = input_.offset();
      const auto opcode = static_cast<Opcode>(ReadInteger(1));
      stopped = opcode == Opcode::kStop;
      absl::Status status = Execute(opcode);
      if (ended_) status = absl::InvalidArgumentError("the snapshot is cut short");
      if (status.ok()) status = document_.status();
      if (!status.ok()) {
        return absl::InvalidArgumentError(absl::StrFormat("byte %d: %s", offset, status.message()));
      }
    }
    return absl::OkStatus();
  }

 private:
  using Kind = Document::Kind;
  using Value = Document::Value;

  absl::Status Execute(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto: return CheckProtocol(ReadInteger(1));
      case Opcode::kFrame: ReadInteger(8); return absl::OkStatus();
      case Opcode::kStop: return Stop();
      case Opcode::kMark: return Mark();

      case Opcode::kNone: return Push({});
      case Opcode::kTrue: return Push(document_.AddNumber(1));
      case Opcode::kFalse: return Push(document_.AddNumber(0));
      case Opcode::kInt1: return Push(document_.AddNumber(ReadInteger(1)));
      case Opcode::kInt2: return Push(document_.AddNumber(ReadInteger(2)));
      case Opcode::kInt4: return Push(ReadSigned(4));
      case Opcode::kLong1: return Push(ReadSigned(ReadInteger(1)));
      case Opcode::kFloat: ReadInteger(8); return Push(Value::Other());
      case Opcode::kUnicode1: case Opcode::kBytes1: return Push(ReadString(ReadInteger(1)));
      case Opcode::kUnicode4: case Opcode::kBytes4: return Push(ReadString(ReadInteger(4)));
      case Opcode::kUnicode8: case Opcode::kBytes8: return Push(ReadString(ReadInteger(8)));

      case Opcode::kEmptyList: case Opcode::kEmptyTuple: case Opcode::kEmptySet: return Gather(0);
      case Opcode::kEmptyDict: return Push(NewContainer(Kind::kDictionary));
      case Opcode::kTuple1: return Gather(1);
      case Opcode::kTuple2: return Gather(2);
      case Opcode::kTuple3: return Gather(3);
      case Opcode::kTuple: case Opcode::kFrozenSet: return Gather(PopMark());
      case Opcode::kAppend: return Extend(Kind::kList, 1);
      case Opcode::kAppends: case Opcode::kAddItems: return Extend(Kind::kList, PopMark());
      case Opcode::kSetItem: return Extend(Kind::kDictionary, 2);
      case Opcode::kSetItems: return Extend(Kind::kDictionary, PopMark());

      case Opcode::kMemoize: return Put(memo_.size());
      case Opcode::kPut1: return Put(ReadInteger(1));
      case Opcode::kPut4: return Put(ReadInteger(4));
      case Opcode::kGet1: return Get(ReadInteger(1));
      case Opcode::kGet4: return Get(ReadInteger(4));
    }
    // clang-format on
    if (kCodeOpcodes.find(static_cast<char>(opcode)) == absl::string_view::npos) return Damaged();
    return absl::InvalidArgumentError(
        "this pickle would import or call Python code, which is never done here; a memory snapshot "
        "holds only plain data");
  }

  static absl::Status Damaged() { return absl::InvalidArgumentError("the pickle is damaged"); }

  static absl::Status CheckProtocol(uint64_t protocol) {
    if (protocol <= kNewestProtocol) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat("unknown pickle protocol %d", protocol));
  }

  // Little-endian, up to eight bytes.
  uint64_t ReadInteger(size_t bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; ++i) {
      const absl::string_view piece = input_.Peek();
      ended_ = piece.empty();
      if (ended_) break;
      value |= uint64_t{static_cast<uint8_t>(piece.front())} << (8 * i);
      input_.Skip(1);
    }
    return value;
  }

  Value ReadSigned(size_t bytes) {
    const size_t low_bytes = std::min<size_t>(bytes, 8);
    const uint64_t value = ReadInteger(low_bytes);
    bool fits = bytes == 0 || bytes > 8 || value >> (8 * bytes - 1) == 0;
    for (size_t i = low_bytes; i < bytes; ++i) fits &= ReadInteger(1) == 0;
    return fits ? document_.AddNumber(value) : Value::Other();
  }

  // The length may be a lie, so nothing is reserved for it.
  Value ReadString(uint64_t bytes) {
    text_.clear();
    while (bytes > 0 && !ended_) {
      const absl::string_view piece = input_.Peek().substr(0, bytes);
      ended_ = piece.empty();
      text_.append(piece.data(), std::min(piece.size(), Document::kKeptStringBytes - text_.size()));
      input_.Skip(piece.size());
      bytes -= piece.size();
    }
    return document_.AddString(text_);
  }

  Value NewContainer(Kind kind) { return document_.AddContainer(kind, input_.offset()); }

  absl::Status Push(Value value) {
    stack_.push_back(value);
    return absl::OkStatus();
  }

  absl::Status Stop() {
    if (stack_.size() != 1 || !marks_.empty()) return Damaged();
    document_.root = stack_.back();
    return absl::OkStatus();
  }

  absl::Status Mark() {
    marks_.push_back(stack_.size());
    return marks_.size() > kMaxNesting ? TooDeepError() : absl::OkStatus();
  }

  // How many values lie above the last mark.
  size_t Available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  // The same, or more than there can be if there is no mark.
  size_t PopMark() {
    if (marks_.empty()) return SIZE_MAX;
    const size_t count = Available();
    marks_.pop_back();
    return count;
  }

  void MoveTopValues(size_t count, Value container) {
    document_.Append(container, absl::MakeConstSpan(stack_).last(count));
    stack_.resize(stack_.size() - count);
  }

  // Replaces the top values with a list of them.
  absl::Status Gather(size_t count) {
    if (count > Available()) return Damaged();
    const Value list = NewContainer(Kind::kList);
    MoveTopValues(count, list);
    return Push(list);
  }

  // Moves the top values into the container below them.
  absl::Status Extend(Kind kind, size_t count) {
    if (count >= Available()) return Damaged();
    const Value container = stack_[stack_.size() - count - 1];
    if (container.kind != kind || (kind == Kind::kDictionary && count % 2 != 0)) return Damaged();
    MoveTopValues(count, container);
    return absl::OkStatus();
  }

  // Picklers number in order, so a far index cannot make the memo grow.
  absl::Status Put(size_t index) {
    if (Available() == 0 || index > memo_.size() + 1) return Damaged();
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = stack_.back();
    return absl::OkStatus();
  }

  absl::Status Get(size_t index) { return index < memo_.size() ? Push(memo_[index]) : Damaged(); }

  Input& input_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
  std::string text_;
  bool ended_ = false;
};

}  // namespace

absl::Status ParsePickle(Input& input, Document& document) {
  return Unpickler(input, document).Run();
}

}  // namespace unfrag::tool
