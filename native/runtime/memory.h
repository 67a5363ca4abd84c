#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace convserve {

// Memory aligned to a cache line. Large blocks lie on huge pages, which spares TLB misses and
// spreads them evenly over the cache's sets, and go back to the system when freed.
class Block {
 public:
  explicit Block(std::size_t bytes) {
    if (bytes < kSmallestMapped) {
      data_ = ::operator new(bytes, kLine);
      return;
    }
    mapped_bytes_ = bytes + kHugePage;
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    data_ = static_cast<std::byte*>(mapping_) + -reinterpret_cast<uintptr_t>(mapping_) % kHugePage;
#if defined(MADV_HUGEPAGE)
    madvise(data_, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  }

  Block(const Block&) = delete;

  ~Block() {
    if (mapping_) {
      munmap(mapping_, mapped_bytes_);
    } else {
      ::operator delete(data_, kLine);
    }
  }

  void* data() const { return data_; }

 private:
  static constexpr std::align_val_t kLine{64};
  static constexpr std::size_t kHugePage = 2 << 20;
#if defined(CONVSERVE_SANITIZE)
  static constexpr std::size_t kSmallestMapped = SIZE_MAX;  // only the heap has guard zones
#else
  static constexpr std::size_t kSmallestMapped = 128 << 10;
#endif

  void* data_;
  void* mapping_ = nullptr;
  std::size_t mapped_bytes_ = 0;
};

}  // namespace convserve
