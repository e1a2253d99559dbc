#pragma once

#include <string>
#include <string_view>

namespace tpucheck {

// What the bridge did for this process, in a folder where it outlives a crash.
// src/machine/journal.ts reads it. Nothing is kept until the journal is opened.
void OpenJournal(const char* folder);

// Adds an entry. Safe in a signal handler.
void Note(std::string_view event, std::string_view detail = {});

// Marks the time during which a thread waits for the rewriter.
class RewriterWait {
 public:
  RewriterWait();
  ~RewriterWait();
};

// Keeps a program as TorchTPU emitted it, so that the TPU compiler can be asked about it. Of those
// that compiled, only the latest stays.
class KeptProgram {
 public:
  explicit KeptProgram(std::string_view code);
  void Compiled();

 private:
  std::string path_;
};

}  // namespace tpucheck
