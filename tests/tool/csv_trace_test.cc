#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/tool/trace/input_limits.h"
#include "lib/tool/trace/recording.h"

namespace unfrag::tool {
namespace {

using ::testing::HasSubstr;

const std::string kHeader = "op,id,bytes,stream\n";
const std::string kRows =
    "alloc,10,1048576,0\nalloc,11,4096,12\nuse,10,,12\nfree,10,,\nstep,,,\nalloc,10,77,0\n";
const std::string kClean = kHeader + kRows;
constexpr const char* kCleanRows = "a0:1048576@0 a1:4096@12 u0@12 f0 s a2:77@0 ";

absl::StatusOr<Recording> ReadText(const std::string& text) {
  std::istringstream file(text);
  return ReadRecording(file, "t.csv");
}

// The rows in brief, or the error.
std::string Brief(const absl::StatusOr<Recording>& recording) {
  if (!recording.ok()) return std::string(recording.status().message());
  const Trace& trace = recording->trace;
  std::string text;
  for (const Trace::Row& row : trace.rows) {
    const uint64_t stream = trace.streams[row.stream];
    text += row.op == Trace::Op::kAlloc
                ? absl::StrCat("a", row.block, ":", trace.blocks[row.block].bytes, "@", stream, " ")
            : row.op == Trace::Op::kUse  ? absl::StrCat("u", row.block, "@", stream, " ")
            : row.op == Trace::Op::kFree ? absl::StrCat("f", row.block, " ")
            : row.op == Trace::Op::kTrim ? absl::StrCat("t", trace.trims[row.block], " ")
                                         : "s ";
  }
  return text;
}

std::string Gzip(std::string text) {
  z_stream stream = {};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Utf16(const std::string& ascii) {
  std::string text = "\xFF\xFE";
  for (const char c : ascii) text += {c, '\0'};
  return text;
}

std::string CleanWith(const char* from, const char* to) {
  return absl::StrReplaceAll(kClean, {{from, to}});
}

TEST(CsvTrace, CountsThePeakAsRequested) {
  EXPECT_EQ(ReadText(kClean)->trace.peak_live_bytes, 1048576 + 4096);
  EXPECT_EQ(
      ReadText(kHeader + "alloc,1,18446744073709551615,0\nalloc,2,2,0\n")->trace.peak_live_bytes,
      UINT64_MAX);
}

TEST(CsvTrace, ReadsFilesAsPeopleSaveThem) {
  for (const std::string& text : {
           kClean,
           CleanWith("\n", "\r\n"),
           CleanWith("\n", "\r"),
           CleanWith("\n", "\n\n,,,\n \n"),
           CleanWith(",", ";"),
           CleanWith(",", "\t"),
           CleanWith(",", " , "),
           CleanWith("alloc", "ALLOC"),
           CleanWith("op,id,bytes", "\"Op\",\"ID\",\"Bytes\""),
           "op,id,bytes,stream,note\n" +
               absl::StrReplaceAll(kRows, {{"\n", ",\"a \"\"note\"\",\nin two lines\"\n"}}),
           CleanWith("1048576", "1.04857600E+06"),
           CleanWith(",,\n", "\n"),
           CleanWith("1048576", "\"1,048,576\""),
           CleanWith("1048576", "1 048 576"),
           CleanWith("1048576", "1048576.0"),
           CleanWith("1048576", "0x100000"),
           CleanWith(",10,", ",weights,"),
           CleanWith("step", "# it's \"open\nop,id,bytes,stream\nstep"),
           "\xEF\xBB\xBF" + kClean,
           "sep=,\nMy trace, Monday\n\"# a, b\",,,\n\n" + kClean,
           kClean.substr(0, kClean.size() - 1),
           Utf16(kClean),
           Gzip(kClean),
           Gzip(kHeader) + Gzip(kRows),
           std::string(
               ",stream,bytes,op,id\n0,0,1048576,alloc,10\n1,12,4096,alloc,11\n2,12,,use,10\n"
               "3,,,free,10\n4,,,step,\n5,0,77,alloc,10"),
       }) {
    const auto recording = ReadText(text);
    ASSERT_EQ(Brief(recording), kCleanRows) << text;
    EXPECT_THAT(recording->warnings, testing::IsEmpty()) << text;
  }
}

TEST(CsvTrace, NamesTheLineAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "t.csv: the file is empty"},
      {kRows, "t.csv:1: expected the header"},
      {CleanWith("bytes", "size"), "t.csv:1: the header has no column \"bytes\""},
      {CleanWith("stream", "stream,ID"), "t.csv:1: the header has more than one column \"id\""},
      {CleanWith("4096", "1.2E+09"), "t.csv:3: bytes \"1.2E+09\" has lost digits"},
      {CleanWith("11", "1.4E+14"), "t.csv:3: id \"1.4E+14\" has lost digits"},
      {CleanWith("4096", "4.096"), "t.csv:3: bytes \"4.096\" is ambiguous"},
      {CleanWith("4096", "4.000"), "t.csv:3: bytes \"4.000\" is ambiguous"},
      {"op;id;bytes;stream\nalloc;1;4,096;0\n", "t.csv:2: bytes \"4,096\" is ambiguous"},
      {CleanWith("4096", "4,096"), "t.csv:3: this row has 5 cells, but the header has 4"},
      {CleanWith("4096", "4.5"), "t.csv:3: bytes \"4.5\" is not a whole number"},
      {CleanWith("4096", "-1"), "t.csv:3: bytes \"-1\" is negative"},
      {CleanWith("4096", ""), "t.csv:3: bytes \"\" is missing"},
      {CleanWith("4096", "18446744073709551616"), "does not fit in 64 bits"},
      {CleanWith("4096", "\"4096"), "t.csv:3: a quote opens here and does not close"},
      {CleanWith("11", "10"), "t.csv:3: id \"10\" is still live from line 2"},
      {CleanWith("free,10", "free,9"), "t.csv:5: free of id \"9\", which was never allocated"},
      {CleanWith("step", "\x1B[2J"), "t.csv:6: op \" [2J\" is not alloc, use, free or step"},
      {"# unfrag trace, version 2\n" + kClean, "t.csv:1: this trace has version \"2\""},
      {"PK\x03\x04", "t.csv: this is a zip archive or a workbook"},
      {kClean + std::string(kMaxLineBytes + 1, '1'), "t.csv:8: this row is longer than the limit"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Brief(ReadText(text)), HasSubstr(message));
}

TEST(CsvTrace, ACutAtAnyByteKeepsTheRowsBeforeItAndMisreadsNone) {
  const std::string version = "# unfrag trace, version 1\n";
  for (const auto& [head, rows] :
       {std::pair(version + kHeader, absl::StrReplaceAll(kRows, {{",12\n", ",1\n"}})),
        {version + "op,id,stream,bytes\n", "alloc,1,0,1048576\nalloc,12,0,4096\nfree,12,,\n"}}) {
    const std::string whole = Brief(ReadText(head + rows));
    for (size_t length = 1; length < rows.size(); ++length) {
      const std::string kept = rows.substr(0, length);
      const auto recording = ReadText(head + kept);
      ASSERT_THAT(whole, testing::StartsWith(Brief(recording))) << kept;
      const size_t lines = std::count(kept.begin(), kept.end(), '\n') + (kept.back() != '\n');
      EXPECT_EQ(recording->trace.rows.size() + recording->warnings.size(), lines) << kept;
    }
  }
}

TEST(CsvTrace, AWholeLastRowNeedsNoLineBreak) {
  for (const std::string& head : {kHeader, "# unfrag trace, version 1\n" + kHeader}) {
    for (const auto& [last, rows] : {std::pair("alloc,2,4096,0", "a1:4096@0 "),
                                     {"alloc,2,4096,1", "a1:4096@1 "},
                                     {"use,1,,1", "u0@1 "},
                                     {"free,1,,", "f0 "},
                                     {"step,,,", "s "},
                                     {"# trim: keep 7 bytes", "t7 "}}) {
      const auto recording = ReadText(absl::StrCat(head, "alloc,1,5,0\n", last));
      EXPECT_EQ(Brief(recording), absl::StrCat("a0:5@0 ", rows));
      EXPECT_THAT(recording->warnings, testing::IsEmpty()) << last;
    }
  }
}

TEST(CsvTrace, ALastRowWhoseStreamMayLackADigitStandsWithAWarning) {
  const auto recording = ReadText("# unfrag trace, version 1\n" + kClean + "alloc,12,5,1");
  EXPECT_EQ(Brief(recording), absl::StrCat(kCleanRows, "a3:5@1 "));
  EXPECT_THAT(recording->warnings, testing::ElementsAre(HasSubstr("t.csv:9: the last row has no")));
}

TEST(CsvTrace, ReadsTrimsEvenFromASpreadsheetAndLeavesOtherCommentsAlone) {
  EXPECT_EQ(Brief(ReadText(kHeader + "# trim: keep 0 bytes\n# trim: later\nstep,,,\n"
                                     "\"# Trim: keep 4096 bytes\",,,\n")),
            "t0 s t4096 ");
  EXPECT_THAT(ReadText("# unfrag trace, version 1\n" + kHeader + "# trim: keep 40")->warnings,
              testing::ElementsAre(HasSubstr("cut short")));
}

TEST(CsvTrace, KeepsEveryCharacterOfUtf16AcrossPieces) {
  // A face takes two units, and the first piece that is read ends between them.
  const std::string rows = "\n" + kHeader + "alloc,";
  const std::string start = Utf16("#" + std::string((32 << 10) - rows.size() - 3, ' ') + rows);
  const std::string end = Utf16(",5,0\n").substr(2);
  EXPECT_EQ(ReadText(start + std::string("\x3D\xD8\x00\xDE", 4) + end)->trace.CallSite(1),
            "\U0001F600");
  EXPECT_THAT(Brief(ReadText(start + "\x3D\xD8" + end)), HasSubstr("damaged UTF-16"));
}

TEST(CsvTrace, APartialRowIsACutEvenWithNoVersionLine) {
  for (const char* tail : {"al", "alloc,12,40", "alloc,12,4096,", "free,1"}) {
    const auto recording = ReadText(kClean + tail);
    ASSERT_EQ(Brief(recording), kCleanRows) << tail;
    EXPECT_THAT(recording->warnings, testing::ElementsAre(HasSubstr("t.csv:8: the trace is cut")));
  }
}

TEST(CsvTrace, ATruncatedGzipIsACutButADamagedOneIsRefused) {
  std::string text = "op,id,stream,bytes\n";
  for (int i = 0; i < 50; ++i) absl::StrAppend(&text, "alloc,", i, ",0,", 1000003 * i, "\n");
  const std::string whole = Brief(ReadText(text));
  std::string packed = Gzip(text);
  for (size_t length = packed.size() / 2; length < packed.size(); ++length) {
    const auto recording = ReadText(packed.substr(0, length));
    ASSERT_THAT(whole, testing::StartsWith(Brief(recording)));
    EXPECT_GT(recording->trace.rows.size(), 10);
    EXPECT_EQ(recording->warnings.size(), 1);
  }
  packed[packed.size() - 6] ^= 1;  // In the checksum.
  EXPECT_THAT(Brief(ReadText(packed)), HasSubstr("damaged gzip data"));
}

TEST(CsvTrace, RefusesABombWithoutReadingItAll) {
  const std::string mebibyte = Gzip("#" + std::string((1 << 20) - 2, ' ') + "\n");
  std::string bomb = Gzip(kClean);
  for (int i = 0; i < 2000; ++i) bomb += mebibyte;
  std::istringstream file(bomb);
  EXPECT_THAT(Brief(ReadRecording(file, "bomb")), HasSubstr("compression bomb"));
  EXPECT_LT(file.tellg(), bomb.size() / 10);
}

TEST(CsvTrace, RefusesTooManyStreams) {
  std::string text = kHeader;
  for (size_t i = 0; i <= kMaxStreams; ++i) absl::StrAppend(&text, "alloc,", i, ",1,", i, "\n");
  EXPECT_THAT(Brief(ReadText(text)), HasSubstr("t.csv:4098: more than the limit of 4096 streams"));
}

}  // namespace
}  // namespace unfrag::tool
