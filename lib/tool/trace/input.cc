#include "lib/tool/trace/input.h"

#include <zlib.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

// Every piece but the last is this long, so no UTF-16 unit is split.
constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr int kGzipWindowBits = 16 + MAX_WBITS;

void AppendUtf8(uint32_t code, std::string& text) {
  const auto put = [&](uint32_t byte) { text.push_back(static_cast<char>(byte)); };
  if (code >= 0xD800 && code < 0xE000) code = 0xFFFD;  // Half of a pair: only ever in a name.
  if (code < 0x80) return put(code);
  if (code < 0x800) {
    put(0xC0 | code >> 6);
  } else {
    put(0xE0 | code >> 12);
    put(0x80 | (code >> 6 & 0x3F));
  }
  put(0x80 | (code & 0x3F));
}

}  // namespace

absl::Status TooLargeError() {
  return absl::InvalidArgumentError(
      absl::StrFormat("larger than the limit of %d GiB", kMaxInputBytes >> 30));
}

Input::Input(std::istream& file) : file_(file) {
  if (file_.peek() != 0x1F) return;
  gzip_ = std::make_unique<z_stream>();
  if (inflateInit2(gzip_.get(), kGzipWindowBits) != Z_OK) {
    status_ = absl::InternalError("zlib did not start");
  }
}

Input::~Input() {
  if (gzip_) inflateEnd(gzip_.get());
}

void Input::Refill() {
  if (!status_.ok()) return;
  if (gzip_) {
    InflatePiece();
  } else {
    ReadPiece(piece_);
  }
  if (given_bytes_ == 0) StripByteOrderMark();
  if (encoding_ != Encoding::kBytes) ConvertFromUtf16();

  given_bytes_ += piece_.size();
  if (given_bytes_ > kMaxInputBytes) {
    status_ = TooLargeError();
  } else if (gzip_ && given_bytes_ > kBombBytes && given_bytes_ / kBombRatio > file_bytes_) {
    status_ = absl::InvalidArgumentError(absl::StrFormat(
        "unpacks to over %d times its size, like a compression bomb; if you trust it, gunzip it",
        kBombRatio));
  }
  if (status_.ok()) unread_ = piece_;
}

void Input::ReadPiece(std::string& piece) {
  piece.resize(kPieceBytes);
  file_.read(piece.data(), kPieceBytes);
  piece.resize(file_.gcount());
  file_bytes_ += piece.size();
  if (file_.bad()) status_ = absl::InvalidArgumentError("reading failed");
}

void Input::InflatePiece() {
  piece_.resize(kPieceBytes);
  gzip_->next_out = reinterpret_cast<Bytef*>(piece_.data());
  gzip_->avail_out = kPieceBytes;
  while (gzip_->avail_out > 0 && status_.ok()) {
    if (gzip_->avail_in == 0) {
      ReadPiece(packed_);
      gzip_->next_in = reinterpret_cast<Bytef*>(packed_.data());
      gzip_->avail_in = packed_.size();
    }
    // Tape and block devices pad with zeros, which gzip itself ignores.
    if (between_members_ && (gzip_->avail_in == 0 || *gzip_->next_in == 0)) break;
    const int result = inflate(gzip_.get(), Z_NO_FLUSH);
    between_members_ = result == Z_STREAM_END;
    if (between_members_) {
      inflateReset(gzip_.get());
    } else if (result == Z_BUF_ERROR) {
      truncated_ = true;
      break;
    } else if (result != Z_OK) {
      status_ = absl::InvalidArgumentError(
          absl::StrCat("damaged gzip data: ", gzip_->msg != nullptr ? gzip_->msg : "unknown"));
    }
  }
  piece_.resize(kPieceBytes - gzip_->avail_out);
}

void Input::StripByteOrderMark() {
  if (absl::StartsWith(piece_, "\xEF\xBB\xBF")) piece_.erase(0, 3);
  if (absl::StartsWith(piece_, "\xFF\xFE")) encoding_ = Encoding::kUtf16Little;
  if (absl::StartsWith(piece_, "\xFE\xFF")) encoding_ = Encoding::kUtf16Big;
  if (encoding_ != Encoding::kBytes) piece_.erase(0, 2);
}

void Input::ConvertFromUtf16() {
  const size_t high = encoding_ == Encoding::kUtf16Little ? 1 : 0;
  std::string text;
  for (size_t i = 0; i + 1 < piece_.size(); i += 2) {
    const auto byte = [&](size_t which) { return static_cast<uint8_t>(piece_[i + which]); };
    AppendUtf8(byte(high) << 8 | byte(1 - high), text);
  }
  piece_ = std::move(text);
}

}  // namespace unfrag::tool
