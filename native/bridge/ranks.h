#pragma once

#include <string>

#include "connection.h"
#include "pjrt_c_api.h"

namespace tpucheck {

// In a process that is one of several ranks, shows a device for each, of which one is addressable.
void InstallRankEntries(const PJRT_Api* plugin, PJRT_Api* bridge);

int Rank();

// `fields` are JSON's, without braces.
std::string AskHub(Connection& hub, const std::string& type, const std::string& fields);

// Values that another rank can read, through a file that has no name and so is never left behind.
class Parcel {
 public:
  Parcel(const void* data, size_t size);
  ~Parcel();
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  // As a field for the hub.
  std::string Field() const;
  // One of its equal parts, as far as there is room.
  static void Read(const std::string& path, size_t part, size_t parts, void* data, size_t room);

 private:
  int file_;
};

// For trouble on a thread that has no way to return an error.
[[noreturn]] void GiveUp(const std::exception& cause);

}  // namespace tpucheck
