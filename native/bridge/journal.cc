#include "journal.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <fstream>

namespace tpucheck {
namespace {

int journal = -1;
// Never destroyed: TorchTPU's threads may still compile while the process exits.
const std::string* folder = nullptr;
std::atomic<int> programs{0};

iovec PartOf(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

std::string NowMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::to_string(std::chrono::duration_cast<std::chrono::milliseconds>(now).count());
}

}  // namespace

void OpenJournal(const char* path) {
  folder = new std::string(path);
  journal = open((*folder + "/journal").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

void Note(std::string_view event, std::string_view detail) {
  // A message has lines of its own, so a NUL ends each entry.
  const iovec parts[] = {PartOf(event), PartOf(" "), PartOf(detail), PartOf({"", 1})};
  [[maybe_unused]] const ssize_t written = writev(journal, parts, 4);
}

RewriterWait::RewriterWait() { Note("waiting", NowMs()); }
RewriterWait::~RewriterWait() { Note("answered", NowMs()); }

KeptProgram::KeptProgram(std::string_view code) {
  if (folder == nullptr) return;
  path_ = *folder + "/program-" + std::to_string(programs++);
  std::ofstream(path_, std::ios::binary).write(code.data(), code.size());
}

void KeptProgram::Compiled() {
  if (folder != nullptr) std::rename(path_.c_str(), (*folder + "/program-latest").c_str());
}

}  // namespace tpucheck
