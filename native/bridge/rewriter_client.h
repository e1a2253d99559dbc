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
  kInvalid = 'i',
  kFailure = 'f',
};

struct Frame {
  Tag tag;
  std::string payload;
};

// The rewriter's finding that TorchTPU emitted a program which breaks StableHLO's rules.
class InvalidProgram : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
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
