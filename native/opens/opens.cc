// Preloaded into runners, to note each file that is opened for reading. A cached result depends on
// them, and Python's own hooks miss those that native code opens.

// The checked inline forms of these functions would clash with the definitions here.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace {

std::atomic<int> notes{-1};

// Appends the absolute path and a NUL, in one write.
void Note(int folder, const char* path) {
  if (notes < 0 || path == nullptr) return;
  const int earlier_error = errno;
  char start[PATH_MAX];
  ssize_t length = 0;
  if (path[0] != '/') {
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD) std::snprintf(link, sizeof(link), "/proc/self/fd/%d", folder);
    length = readlink(link, start, sizeof(start) - 1);
    if (length >= 0) start[length++] = '/';
  }
  if (length >= 0) {
    const iovec parts[] = {{start, static_cast<size_t>(length)},
                           {const_cast<char*>(path), std::strlen(path) + 1}};
    [[maybe_unused]] const ssize_t written = writev(notes, parts, 2);
  }
  errno = earlier_error;
}

template <typename Function>
Function* Next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Open(int folder, const char* path, int flags, va_list rest) {
  static auto* next = Next<int(int, const char*, int, ...)>("openat64");
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  const bool reads = (flags & O_ACCMODE) != O_WRONLY && (flags & (O_TRUNC | O_EXCL)) == 0;
  if (reads) Note(folder, path);
  return next(folder, path, flags, mode);
}

FILE* OpenStream(const char* path, const char* mode) {
  static auto* next = Next<FILE*(const char*, const char*)>("fopen64");
  if (mode[0] == 'r') Note(AT_FDCWD, path);
  return next(path, mode);
}

}  // namespace

#define TPUCHECK_OPEN(name, folder, ...)                \
  int name(__VA_ARGS__, int flags, ...) {               \
    va_list rest;                                       \
    va_start(rest, flags);                              \
    const int result = Open(folder, path, flags, rest); \
    va_end(rest);                                       \
    return result;                                      \
  }

extern "C" {

TPUCHECK_OPEN(open, AT_FDCWD, const char* path)
TPUCHECK_OPEN(open64, AT_FDCWD, const char* path)
TPUCHECK_OPEN(openat, folder, int folder, const char* path)
TPUCHECK_OPEN(openat64, folder, int folder, const char* path)

// What code built with _FORTIFY_SOURCE calls.
int __open_2(const char* path, int flags) { return open(path, flags, 0); }
int __open64_2(const char* path, int flags) { return open(path, flags, 0); }

FILE* fopen(const char* path, const char* mode) { return OpenStream(path, mode); }
FILE* fopen64(const char* path, const char* mode) { return OpenStream(path, mode); }

// The runner calls this through ctypes, with a file that is open for appending.
void TpucheckNoteOpensIn(int file) { notes = file; }
}
