#include "connection.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace tpucheck {

std::runtime_error Connection::Unreachable(const std::string& cause) const {
  return std::runtime_error(std::string("the ") + peer_.name + " is unreachable: " + cause);
}

Connection::Connection(Peer peer) : peer_(peer) {
  const char* path = std::getenv(peer.variable);
  sockaddr_un address{};
  if (path == nullptr || std::strlen(path) >= sizeof(address.sun_path)) {
    throw Unreachable(peer.variable + std::string(" is unset or too long"));
  }
  address.sun_family = AF_UNIX;
  std::memcpy(address.sun_path, path, std::strlen(path));
  socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket_ < 0) throw Unreachable(std::strerror(errno));
  if (TEMP_FAILURE_RETRY(
          connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof(address)))) {
    const std::string cause = std::strerror(errno);
    close(socket_);
    throw Unreachable(cause);
  }
}

Connection::~Connection() { close(socket_); }

void Connection::Send(Tag tag, std::string_view payload) {
  const uint64_t size = payload.size();
  Write(&tag, sizeof(tag));
  Write(&size, sizeof(size));
  Write(payload.data(), size);
}

Frame Connection::Receive() {
  Frame frame;
  uint64_t size = 0;
  Read(&frame.tag, sizeof(frame.tag));
  Read(&size, sizeof(size));
  frame.payload.resize(size);
  Read(frame.payload.data(), size);
  if (frame.tag == Tag::kInvalid) throw Refusal("invalid-program", frame.payload);
  if (frame.tag == Tag::kUntranslatable) throw Refusal("untranslatable", frame.payload);
  if (frame.tag == Tag::kFailure) throw std::runtime_error(frame.payload);
  return frame;
}

void Connection::Write(const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        send(socket_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL));
    if (sent < 0) throw Unreachable(std::strerror(errno));
    done += static_cast<size_t>(sent);
  }
}

void Connection::Read(void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(recv(socket_, static_cast<char*>(data) + done, size - done, 0));
    if (got <= 0) throw Unreachable(got == 0 ? "it closed the connection" : std::strerror(errno));
    done += static_cast<size_t>(got);
  }
}

}  // namespace tpucheck
