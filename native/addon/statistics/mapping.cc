#include "mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <stdexcept>
#include <system_error>

namespace tpucheck {
namespace {

// This thread's live mappings, as a list that a signal handler can walk.
thread_local Mapping* newest = nullptr;
struct sigaction previous_handler;

bool Reaches(int descriptor, uint64_t end) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && static_cast<uint64_t>(status.st_size) >= end;
}

}  // namespace

// Reading a page that the file has lost raises SIGBUS, which would end the whole harness. Zeros
// take the file's place so that the pass can finish, and CheckIntact then discards its result.
void Mapping::OnBusError(int signal, siginfo_t* info, void*) {
  const auto* address = static_cast<const uint8_t*>(info->si_addr);
  for (Mapping* mapping = newest; mapping != nullptr; mapping = mapping->older_) {
    if (address < mapping->pages_ || address >= mapping->pages_ + mapping->pages_length_) continue;
    mapping->faulted_ = 1;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(mapping->pages_, mapping->pages_length_, PROT_READ, flags, -1, 0) != MAP_FAILED)
      return;
  }
  sigaction(signal, &previous_handler, nullptr);
  raise(signal);
}

Mapping::Mapping(const std::string& path, uint64_t offset, uint64_t length)
    : path_(path), end_(offset + length) {
  if (length == 0) return;
  static std::once_flag handler_installed;
  std::call_once(handler_installed, [] {
    struct sigaction action = {};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_handler);
  });

  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), path);
  const uint64_t lead = offset % sysconf(_SC_PAGESIZE);
  pages_length_ = lead + length;
  void* pages = mmap(nullptr, pages_length_, PROT_READ, MAP_SHARED, descriptor_, offset - lead);
  if (pages == MAP_FAILED) {
    const int cause = errno;
    close(descriptor_);
    throw std::system_error(cause, std::generic_category(), path);
  }
  madvise(pages, pages_length_, MADV_SEQUENTIAL);
  pages_ = static_cast<uint8_t*>(pages);
  data_ = pages_ + lead;
  older_ = newest;
  newest = this;
}

Mapping::~Mapping() {
  if (pages_ == nullptr) return;
  Mapping** link = &newest;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
  munmap(pages_, pages_length_);
  close(descriptor_);
}

void Mapping::CheckIntact() const {
  if (pages_ == nullptr) return;
  // A cut inside the last page raises no signal: the lost bytes just read as zeros.
  if (faulted_ || !Reaches(descriptor_, end_)) {
    throw std::runtime_error(path_ + " is truncated or unreadable.");
  }
}

}  // namespace tpucheck
