#include "crashes.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>

#include "journal.h"

namespace tpucheck {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
constexpr int kFrames = 64;
constexpr unsigned kSecondsToDie = 10;

const void* watched_library = nullptr;
struct sigaction earlier_handlers[NSIG];

const void* LibraryOf(const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

void OnFatalSignal(int number, siginfo_t* info, void*) {
  // With a corrupt heap, a handler can wait for ever on a lock that its own thread holds.
  alarm(kSecondsToDie);
  void* frames[kFrames];
  const auto is_watched = [](const void* frame) { return LibraryOf(frame) == watched_library; };
  if (info->si_code <= 0 && info->si_pid != getpid()) {
    Note("signalled");
  } else if (std::any_of(frames, frames + backtrace(frames, kFrames), is_watched)) {
    Note("plugin-crashed");
  }
  sigaction(number, &earlier_handlers[number], nullptr);
  raise(number);
}

}  // namespace

void ReportCrashesInLibraryOf(const void* address) {
  watched_library = LibraryOf(address);
  // The first call loads the unwinder, which a signal handler must not do.
  void* frame;
  backtrace(&frame, 1);
  struct sigaction action{};
  action.sa_sigaction = OnFatalSignal;
  action.sa_flags = SA_SIGINFO;
  for (int number : kFatalSignals) sigaction(number, &action, &earlier_handlers[number]);
}

}  // namespace tpucheck
