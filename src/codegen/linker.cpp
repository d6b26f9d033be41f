// The one file that uses LLVM's C++ interface, since the C one has no linker.
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>

#include "codegen/object_code.h"
#include "support/error.h"
#include "support/mapping.h"

namespace tenon {
namespace {

/// Each section starts on a cache line, so that a kernel's loops are aligned as LLVM meant them.
constexpr int64_t section_alignment = 64;

/// Lays code and constants out one after another.
class FlatMemory final : public llvm::RuntimeDyld::MemoryManager {
 public:
  explicit FlatMemory(std::size_t capacity) : memory_(Mapping::anonymous(capacity)) {}

  std::span<const std::byte> used() const { return memory_.bytes().first(end_); }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    const int64_t start = round_up(end_, std::max<int64_t>(alignment, section_alignment));
    end_ = start + static_cast<int64_t>(size);
    return reinterpret_cast<uint8_t*>(memory_.data() + start);
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool is_read_only) override {
    has_writable_data = has_writable_data || !is_read_only;
    return allocateCodeSection(size, alignment, id, name);
  }
  void registerEHFrames(uint8_t* /*address*/, uint64_t /*load_address*/, size_t /*size*/) override {
  }
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string* /*error*/) override { return false; }

  /// Such as a table of absolute addresses, which would be wrong once the blob is copied.
  bool has_writable_data = false;

 private:
  Mapping memory_;
  int64_t end_ = 0;
};

class NoSymbols final : public llvm::LegacyJITSymbolResolver {
 public:
  llvm::JITSymbol findSymbol(const std::string& /*name*/) override { return nullptr; }
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string& /*name*/) override { return nullptr; }
};

std::unique_ptr<llvm::object::ObjectFile> open(const ObjectFile& object) {
  auto file =
      llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object.bytes, object.symbol}));
  for (const llvm::object::SymbolRef& symbol : file->symbols()) {
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) == 0) continue;
    throw InternalError("a kernel calls " + llvm::cantFail(symbol.getName()).str());
  }
  return file;
}

}  // namespace

Code link_objects(std::span<const std::shared_ptr<const ObjectFile>> objects) {
  // An object file is larger than its sections, even with their padding and the linker's stubs.
  std::size_t capacity = 0;
  for (const auto& object : objects) capacity += 4 * object->bytes.size();
  FlatMemory memory(capacity);
  NoSymbols resolver;
  llvm::RuntimeDyld linker(memory, resolver);
  for (const auto& object : objects) linker.loadObject(*open(*object));
  if (objects.empty()) return {};
  linker.resolveRelocations();
  if (linker.hasError()) throw InternalError(linker.getErrorString());
  ensure(!memory.has_writable_data, "a kernel is not position independent");

  Code code{{memory.used().begin(), memory.used().end()}, {}};
  for (const auto& object : objects) {
    const auto* entry = static_cast<const std::byte*>(linker.getSymbolLocalAddress(object->symbol));
    code.entry_points.push_back(entry - memory.used().data());
  }
  return code;
}

}  // namespace tenon
