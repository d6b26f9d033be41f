#include "runtime/model_image.h"

#include "support/error.h"
#include "support/tensor_data.h"

namespace tenon {
namespace {

/// Up to this size, sharing saves too little to pay for two system calls in each run.
constexpr std::size_t max_copied_bytes = std::size_t{1} << 20;

std::uint64_t hash_of(const FileVersion& version) {
  return hash_bytes(std::as_bytes(std::span(&version, 1)));
}

}  // namespace

ModelImage ModelImage::of_file(const std::string& path) {
  Descriptor file = Descriptor::for_reading(path);
  ModelImage image(Mapping::of_file(file));
  if (!image.is_large()) return ModelImage(Mapping::copy_of(image.mapping_.bytes()));
  image.source_ = std::make_unique<Source>(std::move(file));
  return image;
}

bool ModelImage::is_large() const { return mapping_.size() > max_copied_bytes; }

FileContents ModelImage::read_contents(Checksums checksums, int threads) {
  if (source_) source_->verified = hash_of(source_->file.settled_version());
  FileContents contents = read_file(mapping_, checksums, threads);
  identity_ = contents.identity;
  threads_ = threads;
  return contents;
}

FileVersion ModelImage::begin_reading() const {
  if (!source_) return {};
  if (mapping_.has_lost_pages()) refuse();
  FileVersion version = source_->file.version();
  if (hash_of(version) == source_->verified) return version;

  // A `touch`, a `rename` or a copy of the same file changes the version and no byte.
  version = source_->file.settled_version();
  if (version.bytes != std::ssize(mapping_.bytes()) || !is_same_file(mapping_, identity_, threads_))
    refuse();
  source_->verified = hash_of(version);
  return version;
}

void ModelImage::end_reading(const FileVersion& begun) const {
  // The bytes may be right again by now, and still have been wrong while they were read.
  if (begin_reading().was_written_since(begun)) refuse();
}

void ModelImage::refuse() const {
  fail(
      "{} has changed since it was loaded; load it again. To replace a file that is in use, rename "
      "the new one over it",
      source_->file.path());
}

}  // namespace tenon
