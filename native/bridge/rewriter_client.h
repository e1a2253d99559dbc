#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace tpucheck {

// Frame tags. runners/tpucheck_rewriter/server.py describes the exchange.
enum class Tag : char {
  kAskVersion = 'v',
  kOptions = 'o',
  kRewrite = 'r',
  kRewriteOrRecall = 'c',
  kStub = 's',
  kAnswer = 'a',
  kExecutable = 'x',
  kBounds = 'b',
  kInvalid = 'i',
  kUntranslatable = 'u',
  kFailure = 'f',
};

struct Frame {
  Tag tag;
  std::string payload;
};

// The rewriter works, and will not take this program.
class Refusal : public std::runtime_error {
 public:
  Refusal(const char* event, const std::string& detail) : runtime_error(detail), event(event) {}
  // What the journal calls it.
  const char* const event;
};

// One exchange with the rewriter process. Every failure throws
// std::runtime_error.
class RewriterConnection {
 public:
  RewriterConnection();
  ~RewriterConnection();
  RewriterConnection(const RewriterConnection&) = delete;
  RewriterConnection& operator=(const RewriterConnection&) = delete;

  void Send(Tag tag, std::string_view payload);
  Frame Receive();

 private:
  void Write(const void* data, size_t size);
  void Read(void* data, size_t size);

  int socket_;
};

}  // namespace tpucheck
