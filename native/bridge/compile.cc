#include "compile.h"

#include <sys/prctl.h>

#include <atomic>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "bounds.h"
#include "collectives.h"
#include "connection.h"
#include "errors.h"
#include "journal.h"

namespace tpucheck {
namespace {

const PJRT_Api* plugin_api = nullptr;
std::atomic<Tag> treatment{Tag::kRewrite};

std::string_view CodeOf(const PJRT_Program& program) {
  const std::string_view format(program.format, program.format_size);
  if (format != "mlir") {
    throw std::runtime_error("cannot rewrite a program in format " + std::string(format));
  }
  return {program.code, program.code_size};
}

// Names a thread of TorchTPU's while the plugin works on it, so that
// src/machine/threads.ts can tell a slow compilation from a hang.
class LentThread {
 public:
  LentThread() {
    prctl(PR_GET_NAME, own_name_);
    prctl(PR_SET_NAME, "cpu-plugin");
  }
  ~LentThread() { prctl(PR_SET_NAME, own_name_); }

 private:
  char own_name_[16] = {};
};

struct Reply {
  std::string bounds;
  std::string options;
  bool has_collectives = false;
  // A rewritten program, or an executable that was compiled before.
  Frame body;
};

template <typename Args>
Reply Ask(Connection& rewriter, Tag request, const Args& args) {
  const RewriterWait wait;
  rewriter.Send(Tag::kOptions, {args.compile_options, args.compile_options_size});
  rewriter.Send(request, CodeOf(*args.program));
  for (Reply reply;;) {
    reply.body = rewriter.Receive();
    if (reply.body.tag == Tag::kBounds) {
      reply.bounds = std::move(reply.body.payload);
    } else if (reply.body.tag == Tag::kOptions) {
      reply.options = std::move(reply.body.payload);
    } else if (reply.body.tag == Tag::kCollectives) {
      reply.has_collectives = true;
    } else {
      return reply;
    }
  }
}

// Calls the plugin with the caller's own arguments, whose struct may be newer
// than our header.
template <typename Args>
PJRT_Error* CompileInstead(PJRT_Error* (*compile)(Args*), Args* args, Reply& reply) {
  const LentThread lent;
  const Args original = *args;
  PJRT_Program rewritten = *original.program;
  rewritten.code = reply.body.payload.data();
  rewritten.code_size = reply.body.payload.size();
  args->program = &rewritten;
  args->compile_options = reply.options.data();
  args->compile_options_size = reply.options.size();
  PJRT_Error* error = compile(args);
  args->program = original.program;
  args->compile_options = original.compile_options;
  args->compile_options_size = original.compile_options_size;
  if (error != nullptr) Note("plugin-refused", MessageOf(error));
  return error;
}

bool Load(const std::string& serialized, PJRT_Client_Compile_Args* args) {
  PJRT_Executable_DeserializeAndLoad_Args load{};
  load.struct_size = PJRT_Executable_DeserializeAndLoad_Args_STRUCT_SIZE;
  load.client = args->client;
  load.serialized_executable = serialized.data();
  load.serialized_executable_size = serialized.size();
  if (Discard(plugin_api->PJRT_Executable_DeserializeAndLoad(&load))) return false;
  args->executable = load.loaded_executable;
  return true;
}

// Empty where the plugin cannot serialise this executable.
std::string Serialize(PJRT_LoadedExecutable* loaded) {
  PJRT_LoadedExecutable_GetExecutable_Args get{};
  get.struct_size = PJRT_LoadedExecutable_GetExecutable_Args_STRUCT_SIZE;
  get.loaded_executable = loaded;
  if (Discard(plugin_api->PJRT_LoadedExecutable_GetExecutable(&get))) return {};

  std::string bytes;
  PJRT_Executable_Serialize_Args serialize{};
  serialize.struct_size = PJRT_Executable_Serialize_Args_STRUCT_SIZE;
  serialize.executable = get.executable;
  if (!Discard(plugin_api->PJRT_Executable_Serialize(&serialize))) {
    bytes.assign(serialize.serialized_bytes, serialize.serialized_bytes_size);
    serialize.serialized_executable_deleter(serialize.serialized_executable);
  }
  PJRT_Executable_Destroy_Args destroy{PJRT_Executable_Destroy_Args_STRUCT_SIZE, nullptr,
                                       get.executable};
  Discard(plugin_api->PJRT_Executable_Destroy(&destroy));
  return bytes;
}

PJRT_Error* ClientCompile(PJRT_Client_Compile_Args* args) {
  try {
    const Tag request = treatment;
    KeptProgram kept(CodeOf(*args->program));
    Connection rewriter(kRewriter);
    Reply reply = Ask(rewriter, request, *args);
    if (reply.body.tag == Tag::kExecutable) {
      if (Load(reply.body.payload, args)) {
        kept.Compiled();
        NoteCollectives(args->executable, false);
        return nullptr;
      }
      reply = Ask(rewriter, Tag::kRewrite, *args);
    }
    PJRT_Error* error = CompileInstead(plugin_api->PJRT_Client_Compile, args, reply);
    if (error != nullptr) return error;
    kept.Compiled();
    NoteBounds(args->client, args->executable, reply.bounds);
    NoteCollectives(args->executable, reply.has_collectives);
    if (request == Tag::kRewriteOrRecall) {
      const RewriterWait wait;
      rewriter.Send(Tag::kExecutable, Serialize(args->executable));
    }
    return nullptr;
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
}

PJRT_Error* CompileAhead(PJRT_Compile_Args* args) {
  try {
    KeptProgram kept(CodeOf(*args->program));
    Connection rewriter(kRewriter);
    Reply reply = Ask(rewriter, treatment == Tag::kStub ? Tag::kStub : Tag::kRewrite, *args);
    PJRT_Error* error = CompileInstead(plugin_api->PJRT_Compile, args, reply);
    if (error == nullptr) kept.Compiled();
    return error;
  } catch (const std::exception& cause) {
    return RewriterError(cause);
  }
}

}  // namespace

void InstallCompileEntries(const PJRT_Api* plugin, PJRT_Api* bridge) {
  plugin_api = plugin;
  bridge->PJRT_Client_Compile = ClientCompile;
  bridge->PJRT_Compile = CompileAhead;
}

// The runner calls this through ctypes. It chooses the request that later compilations make:
// kRewrite, kRewriteOrRecall or kStub.
extern "C" __attribute__((visibility("default"))) void TpucheckSetTreatment(char tag) {
  treatment = static_cast<Tag>(tag);
}

}  // namespace tpucheck
