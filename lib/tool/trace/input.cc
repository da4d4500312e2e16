#include "lib/tool/trace/input.h"

#include <zlib.h>

#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/tool/trace/input_limits.h"

namespace unfrag::tool {
namespace {

constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr int kGzipWindowBits = 16 + MAX_WBITS;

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
  if (given_bytes_ == 0) ReadByteOrderMark();
  if (utf16_) ConvertFromUtf16();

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

void Input::ReadByteOrderMark() {
  if (absl::StartsWith(piece_, "\xEF\xBB\xBF")) piece_.erase(0, 3);
  if (!absl::StartsWith(piece_, "\xFF\xFE") && !absl::StartsWith(piece_, "\xFE\xFF")) return;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter != reinterpret_cast<iconv_t>(-1)) return utf16_.reset(converter);
  status_ = absl::InvalidArgumentError("this system cannot convert UTF-16; save the file as UTF-8");
}

void Input::ConvertFromUtf16() {
  unconverted_ += piece_;
  piece_.resize(2 * unconverted_.size());
  char* in = unconverted_.data();
  char* out = piece_.data();
  size_t in_left = unconverted_.size();
  size_t out_left = piece_.size();
  if (iconv(utf16_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno == EILSEQ) {
    status_ = absl::InvalidArgumentError("damaged UTF-16 text");
  }
  piece_.resize(piece_.size() - out_left);
  unconverted_.erase(0, unconverted_.size() - in_left);
}

}  // namespace unfrag::tool
