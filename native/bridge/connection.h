#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace tpucheck {

// Frame tags. runners/tpucheck_rewriter/server.py and src/machine/ranks/hub.ts describe the
// exchanges.
enum class Tag : char {
  kAskVersion = 'v',
  kOptions = 'o',
  kRewrite = 'r',
  kRewriteOrRecall = 'c',
  kStub = 's',
  kAnswer = 'a',
  kExecutable = 'x',
  kBounds = 'b',
  kCollectives = 'g',
  kToHub = 'h',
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

struct Peer {
  const char* name;
  // The variable that holds its socket's path.
  const char* variable;
};
constexpr Peer kRewriter{"rewriter", "TPUCHECK_REWRITER_SOCKET"};
constexpr Peer kHub{"hub", "TPUCHECK_HUB_SOCKET"};

// One exchange with another process of ours. Every failure throws std::runtime_error.
class Connection {
 public:
  explicit Connection(Peer peer);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  void Send(Tag tag, std::string_view payload);
  Frame Receive();

 private:
  void Write(const void* data, size_t size);
  void Read(void* data, size_t size);

  std::runtime_error Unreachable(const std::string& cause) const;

  Peer peer_;
  int socket_;
};

}  // namespace tpucheck
